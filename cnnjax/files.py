"""Where cnnjax keeps files, and how it writes one so that a crash leaves no half."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs

PACKAGE = Path(__file__).parent
# A wheel carries conf/ inside the package; a checkout has it alongside.
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
WORK = ".cnnjax"
"""In a project's folder: unfinished work, and the record of its latest commands."""


def absolute(path: str, root: Path | None = None) -> Path:
    """One spelling of a user's path, so that it has one entry in a cache."""
    return Path(os.path.normpath((root or Path.cwd()) / Path(path).expanduser()))


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("CNNJAX_CACHE") or platformdirs.user_cache_dir("cnnjax")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once it is complete.

    It is for one writer at a time: a fixed temporary name means that crashes leave no pile.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def digest(value: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def fresh_file(root: Path, identity: str) -> Path:
    """It holds the token of a `fresh=true` command until that has run to its end."""
    return root / WORK / f"fresh-{digest(identity)}"


def as_text(cell: str) -> str:
    """A CSV cell that a spreadsheet shows instead of running it as a formula."""
    is_formula = cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula and not re.fullmatch(r"-[\d.]+", cell) else cell
