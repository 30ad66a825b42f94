"""Which files a report may write: those that the user named, and those that cnnjax wrote."""

import itertools
import re
from collections.abc import Collection
from pathlib import Path

from cnnjax.errors import CnnjaxError
from cnnjax.tracking.records import OWN_NOTE

SIGNATURE = "cnnjax report"
MARKS = {
    ".html": "<title>[^<]* · cnnjax</title>",
    ".csv": "\\A(\ufeff)?name,.*,images_per_second,.*reason,run_id\r?\n",
    ".md": f"\\A{OWN_NOTE}",
    ".tex": f"\\A% {SIGNATURE}",
    ".svg": f"<dc:title>{SIGNATURE}</dc:title>",
    ".pdf": f"/Creator \\({SIGNATURE}\\)",
}
"""How each kind of file shows that cnnjax wrote it."""
LARGEST = 1 << 26


def format_of(out: Path, formats: Collection[str]) -> str:
    suffix = ".html" if out.suffix.lower() == ".htm" else out.suffix.lower()
    if suffix not in formats:
        raise CnnjaxError(
            f"cannot write {out}: this report's name ends in {', '.join(formats)}; "
            "--paper FOLDER writes each figure as SVG and PDF"
        )
    return suffix


def unclaimed(path: Path) -> Path:
    """`path` or, if a file of the user's own is there, the next name that is free."""
    others = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], others) if _is_replaceable(name))


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return not path.exists()
    mark = MARKS[path.suffix].encode()
    return path.stat().st_size < LARGEST and re.search(mark, path.read_bytes()) is not None
