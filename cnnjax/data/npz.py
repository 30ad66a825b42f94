"""NumPy archives with Keras's names: x_train, y_train, and perhaps x_val or x_test."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from cnnjax.data.arrays import supply_arrays
from cnnjax.data.cache import Supply
from cnnjax.data.dataset import SPLIT_NAMES, SPLITS
from cnnjax.data.preparation import Request
from cnnjax.data.stored import Stored
from cnnjax.errors import CnnjaxError

PARTS = {"x": "images", "images": "images", "y": "labels", "labels": "labels"}


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except CnnjaxError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise CnnjaxError(f"{path} is damaged, or is not an .npz file: {error}") from None


@contextmanager
def _member(path: Path, member: str, skip: int = 0) -> Iterator[IO[bytes]]:
    with _archive(path) as archive, archive.open(member) as file:
        file.read(skip)
        yield file


def _stored(path: Path, member: zipfile.ZipInfo) -> Stored:
    name = f"{member.filename.removesuffix('.npy')} in {path}"
    with _member(path, member.filename) as file:
        first = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, by_column, dtype = header(file)
        start = file.tell()
        if dtype.hasobject:
            raise CnnjaxError(
                f"{name} holds Python objects, which are unsafe to load: "
                "save numbers, or strings with .astype(str)"
            )
        if not shape or start + np.prod(shape, dtype=float) * dtype.itemsize != member.file_size:
            raise CnnjaxError(f"{name} does not hold the array of shape {shape} that it promises")
        if by_column:
            return Stored.of(name, np.frombuffer(file.read(), dtype).reshape(shape, order="F"))
    return Stored.in_file(name, shape, dtype, lambda: _member(path, member.filename, start))


def supply_npz(path: Path, request: Request) -> Supply:
    with _archive(path) as archive:
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
    found: dict[tuple[str, str], zipfile.ZipInfo] = {}
    for name, member in members.items():
        words = re.split("[_-]", name.lower())
        parts = [PARTS[word] for word in words if word in PARTS]
        named = [SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES]
        if len(parts) == 1 and len(words) == 1 + len(named[:1]):
            other = found.setdefault((named[0] if named else "train", parts[0]), member)
            if other is not member:
                raise CnnjaxError(f"{path} has both {other.filename[:-4]} and {name}; keep one")
    splits = [split for split in SPLITS if (split, "images") in found]
    if not splits or set(found) != {(split, part) for split in splits for part in PARTS.values()}:
        raise CnnjaxError(
            f"{path} holds {', '.join(members) or 'nothing'}; it needs x_train and y_train, "
            "and may have x_val, y_val, x_test and y_test"
        )
    arrays = {
        split: (_stored(path, found[split, "images"]), _stored(path, found[split, "labels"]).read())
        for split in splits
    }
    return supply_arrays(arrays, request)
