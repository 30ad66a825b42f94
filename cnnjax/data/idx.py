"""IDX files, the format of MNIST, gzipped or not."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from cnnjax.data.arrays import supply_arrays
from cnnjax.data.cache import Supply
from cnnjax.data.dataset import SPLIT_NAMES, SPLITS
from cnnjax.data.preparation import Request
from cnnjax.data.stored import Stored
from cnnjax.errors import CnnjaxError
from cnnjax.geometry import dimensions

TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
NAME = re.compile(r"(train|t10k|test|val)\w*[-_.](images|labels)[-_.]idx\d[-_.]\w+(\.gz)?$", re.I)
MOST_DEFLATION = 1032
Files = dict[tuple[str, str], Path]
"""By split, and by "images" or "labels"."""


def find_idx(folder: Path) -> Files:
    """The IDX files in a folder, or one level down, where some archives put them."""
    found: Files = {}
    for path in sorted(folder.glob("*")) + sorted(folder.glob("*/*idx*")):
        if (match := NAME.search(path.name)) and path.is_file() and not path.name.startswith("."):
            first = found.setdefault((SPLIT_NAMES[match[1].lower()], match[2].lower()), path)
            if not path.name.startswith(first.name[: first.name.lower().index("idx") - 1]):
                raise CnnjaxError(
                    f"{folder} holds more than one data set: {first.name}, {path.name}"
                )
    return found


@contextmanager
def _open(path: Path, skip: int = 0) -> Iterator[IO[bytes]]:
    # Browsers often unpack a download and leave its name, so the content decides.
    with path.open("rb") as raw:
        file: Any = gzip.open(raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw  # noqa: SIM115
        try:
            file.read(skip)
            yield file
        except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
            raise CnnjaxError(f"{path} is damaged or cut short: {error}") from None


def _stored(path: Path) -> Stored:
    with _open(path) as file:
        zero, kind, rank = struct.unpack(">HBB", file.read(4))
        if zero or kind not in TYPES or not 1 <= rank <= 4:
            raise CnnjaxError(f"{path} is not an IDX file")
        shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        room = path.stat().st_size * (MOST_DEFLATION if isinstance(file, gzip.GzipFile) else 1)
    dtype = np.dtype(TYPES[kind])
    if math.prod(shape) * dtype.itemsize > room:
        raise CnnjaxError(
            f"{path} is cut short or damaged: its header promises {dimensions(shape)} values, "
            f"but the file has {path.stat().st_size:,} bytes"
        )
    stored = Stored.in_file(str(path), shape, dtype, lambda: _open(path, 4 + 4 * rank))
    if rank == 3 and path.name.lower().startswith("emnist"):  # it stores columns, not rows
        upright = shape[0], shape[2], shape[1]
        return Stored(
            stored.name, upright, dtype, lambda: (b.swapaxes(1, 2) for b in stored.blocks())
        )
    return stored


def supply_idx(files: Files, request: Request) -> Supply:
    for split, part in files:
        if (split, other := "labels" if part == "images" else "images") not in files:
            raise CnnjaxError(f"{files[split, part]} has no file of {other} beside it")
    splits = {
        split: (_stored(files[split, "images"]), _stored(files[split, "labels"]).read())
        for split in SPLITS
        if (split, "images") in files
    }
    return supply_arrays(splits, request)
