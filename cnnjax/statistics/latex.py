"""Any text as LaTeX that pdflatex sets without a package."""

import unicodedata

SYMBOLS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"${character}$" for character in "<>|"},
    "\\": r"\textbackslash{}",
    "^": r"\^{}",
    "~": r"\textasciitilde{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "–": "--",
    "—": "---",
    "…": r"\dots{}",
    "µ": r"$\mu$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "æ": r"\ae{}",
    "ł": r"\l{}",
}
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
"""The letters that LaTeX has names for."""


def as_latex(text: str) -> str:
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    return "".join(map(_character, text))


def _character(character: str) -> str:
    if character in SYMBOLS:
        return SYMBOLS[character]
    if character.isascii() and character.isprintable():
        return character
    if character in GREEK:
        name = unicodedata.name(character).split()[-1].replace("LAMDA", "LAMBDA")
        return f"$\\{name.title() if character.isupper() else name.lower()}$"
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[1:] in ACCENTS:
        return f"\\{ACCENTS[parts[1:]]}{{{parts[0]}}}"
    number = f"[U+{ord(character):04X}]"
    if not character.isprintable():
        return number
    # Only XeLaTeX and LuaLaTeX have this command, and only they can set the character.
    return f"\\ifdefined\\Umathcode {character}\\else{number}\\fi{{}}"
