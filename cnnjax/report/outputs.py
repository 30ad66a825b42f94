"""Which files a report may write: those that the user named, and those that cnnjax wrote."""

import itertools
import re
from collections.abc import Collection
from pathlib import Path

from cnnjax.errors import CnnjaxError

MARKS = {
    ".html": re.compile(rb"<title>[^<]* \xc2\xb7 cnnjax</title>"),
    ".csv": re.compile(rb"\A(\xef\xbb\xbf)?name,.*,images_per_second,.*reason,run_id\r?\n"),
}
"""How the start of each kind of file shows that cnnjax wrote it."""
MARK_BYTES = 1 << 14


def format_of(out: Path, formats: Collection[str]) -> str:
    suffix = ".html" if out.suffix.lower() == ".htm" else out.suffix.lower()
    if suffix not in formats:
        raise CnnjaxError(f"cannot write {out}: this report's name ends in {', '.join(formats)}")
    return suffix


def unclaimed(path: Path) -> Path:
    """`path` or, if a file of the user's own is there, the next name that is free."""
    others = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], others) if _is_replaceable(name))


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        return MARKS[path.suffix].search(file.read(MARK_BYTES)) is not None
