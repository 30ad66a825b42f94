"""Labels in a table, as a spreadsheet saves it: `path` and `label`, perhaps `split` and `group`."""

import csv
import io
import itertools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cnnjax.data.dataset import SPLIT_NAMES, SPLITS
from cnnjax.data.doubts import some
from cnnjax.data.labels import class_name
from cnnjax.data.listing import Listing
from cnnjax.errors import CnnjaxError, unknown
from cnnjax.text import counted

COLUMNS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image"),
    "label": ("label", "class", "category", "labels"),
    "split": ("split",),
    "group": ("group",),
}
"""The names that each may have in the header, the preferred one first."""
NOTHING = re.compile(r"NaN|nan|NULL|#?[Nn]/[Aa]|#[A-Z/0]+[!?]")
"""What spreadsheets and pandas write for a missing value."""
SEPARATORS = ",;\t|"
ROWS_ABOVE_HEADER = 50
MOST_BYTES = 500 << 20
Row = dict[str, str]


def _text(table: Path) -> str:
    import charset_normalizer

    if table.is_dir() or table.stat().st_size > MOST_BYTES:
        raise CnnjaxError(f"data=csv needs a CSV file of at most 500 MB, and {table} is not one")
    encodings = ["utf_8", "utf_16", "utf_32", "cp1252"]
    found = charset_normalizer.from_bytes(table.read_bytes(), cp_isolation=encodings, threshold=9)
    if (best := found.best()) is None or "\0" in (text := str(best)):
        raise CnnjaxError(f"{table} is not text: save it as CSV in UTF-8")
    return text


def _clean(cell: str) -> str:
    return cell.strip().strip("\ufeff\u200b").strip()


def _header(cells: list[str]) -> dict[str, int]:
    names = [re.sub(r"[\W_]", "", cell).casefold() for cell in cells]
    found = {column: [n for n in known if n in names] for column, known in COLUMNS.items()}
    if not (found["path"] and found["label"]):
        return {}
    if twice := [known[0] for known in found.values() if known and names.count(known[0]) > 1]:
        raise CnnjaxError(f"the table has two columns called {twice[0]}")
    return {column: names.index(known[0]) for column, known in found.items() if known}


def _rows(table: Path) -> Iterator[tuple[int, Row]]:
    """Each row that holds anything, with its line. The separator is the one that gives a header."""
    text = _text(table)
    for separator in SEPARATORS:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        try:
            above = itertools.islice(reader, ROWS_ABOVE_HEADER)
            if not (header := next(filter(_header, above), None)):
                continue
            columns = _header(header)
            for cells in reader:
                if any(map(_clean, cells[len(header) :])):
                    raise csv.Error(f"more cells than the header; quote any with a '{separator}'")
                cells += [""] * (len(header) - len(cells))
                row = {column: _clean(cells[place]) for column, place in columns.items()}
                row = {
                    column: "" if NOTHING.fullmatch(cell) else cell for column, cell in row.items()
                }
                is_comment = cells[0].startswith("#") and not row["label"]
                if any(row.values()) and not is_comment and cells != header:
                    yield reader.line_num, row
            return
        except csv.Error as error:
            raise CnnjaxError(f"{table}, line {reader.line_num}: {error}") from None
    raise CnnjaxError(f"{table} needs a header row with the columns path and label")


def _file(folder: str, cell: str) -> str | None:
    """Windows writes backslashes, and systems differ in how they store accents."""
    slashed = os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111 (Path is slow)
    accents = (unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))  # type: ignore[arg-type]
    for spelling in itertools.chain([slashed, cell], accents):
        if os.path.isfile(path := os.path.normpath(os.path.join(folder, spelling))):  # noqa: PTH113, PTH118
            return path
    return None


def _meaning(cell: str) -> str:
    """What spellings of one name share. A single letter's case may be what it names."""
    if re.fullmatch(r"-?\d+([.,]\d+)?E[+-]\d\d|-?\d+[.,]0+", cell):  # a spreadsheet's 1.0 or 1E+00
        number = float(cell.replace(",", "."))
        return str(int(number)) if number.is_integer() else cell
    name = " ".join(class_name(cell).split())
    name = "".join(str(int(digit)) for digit in name) if name.isdecimal() else name
    return name.casefold() if len(name) > 1 else name


def _one_spelling(labels: list[str]) -> tuple[list[str], list[str]]:
    """Each label as it is most often spelled, and a doubt if that joins any."""
    usual: dict[str, str] = {}
    spelled = {
        label: usual.setdefault(meaning := _meaning(label), label if meaning.islower() else meaning)
        for label, _ in Counter(labels).most_common()
    }
    joined = [f"'{label}' as '{name}'" for label, name in spelled.items() if label != name]
    doubts = [f"Reading the label {some(joined)}."] if len(usual) < len(spelled) else []
    return [spelled[label] for label in labels], doubts


def list_table(table: Path) -> Listing:
    rows: dict[str, list[Row]] = {split: [] for split in SPLITS}
    missing, unsplit, folder = [], 0, str(table.parent)
    for line, row in _rows(table):
        if empty := [column for column in ("path", "label") if not row[column]]:
            raise CnnjaxError(f"{table}, line {line}: there is no {empty[0]}")
        if (split := row.get("split", "").casefold() or "train") not in SPLIT_NAMES:
            raise CnnjaxError(f"{table}, line {line}: {unknown('split', row['split'], SPLITS)}")
        unsplit += row.get("split") == ""
        if file := _file(folder, row["path"]):
            rows[SPLIT_NAMES[split]].append(row | {"path": file})
        else:
            missing.append(f"{row['path']} (line {line})")
    if missing:
        raise CnnjaxError(
            f"{table} names {counted(len(missing), 'file')} that cannot be found, starting from "
            f"its own folder: {some(missing)}"
        )
    if not (ordered := [row for split in rows.values() for row in split]):
        raise CnnjaxError(f"{table} has no rows under its header")
    names, doubts = _one_spelling([row["label"] for row in ordered])
    if 0 < unsplit < len(ordered):
        doubts.append(f"Training on {counted(unsplit, 'row')} with no split.")
    groups = None
    if "group" in ordered[0]:
        first: dict[str | int, int] = {}
        keys = [_meaning(row["group"]) or index for index, row in enumerate(ordered)]
        groups = np.array([first.setdefault(key, len(first)) for key in keys])
        if 0 < (alone := sum(not row["group"] for row in ordered)) < len(ordered):
            doubts.append(
                f"Taking {counted(alone, 'row')} with no group as unrelated to any other."
            )
    remaining = iter(names)
    labels = {
        split: list(itertools.islice(remaining, len(own))) for split, own in rows.items() if own
    }
    return Listing([row["path"] for row in ordered], labels, doubts, groups)
