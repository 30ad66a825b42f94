"""Decoded images on disk, checked against their hash on every load and rebuilt if they fail."""

import contextlib
import dataclasses
import hashlib
import json
import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from cnnjax.data.copies import find_copies
from cnnjax.data.dataset import Collection
from cnnjax.data.identity import Block, Identity
from cnnjax.data.preparation import Preparation, Request
from cnnjax.data.sketches import sketches
from cnnjax.errors import CnnjaxError
from cnnjax.files import cache_folder, digest, replacing, write_atomically
from cnnjax.geometry import dimensions
from cnnjax.limits import memory_bytes

DECODING_VERSION = 4
"""Raise this when IDX files or arrays would decode differently, or other copies be found."""
USABLE_SHARE = 0.9
"""Of the free disk, or of the memory."""
Meta = dict[str, Any]


@dataclass(frozen=True)
class Supply:
    """A source ready to be read. Its images come in blocks, so memory stays bounded."""

    preparation: Preparation
    classes: tuple[str, ...]
    labels: dict[str, np.ndarray]
    """By split, in the order in which the images come."""
    blocks: Iterable[Block]
    doubts: Sequence[str] = ()

    @property
    def all_labels(self) -> np.ndarray:
        return np.concatenate(list(self.labels.values())).astype("<i4")

    def check_fits(self, room: int, where: str) -> None:
        count, shape = len(self.all_labels), self.preparation.shape
        if (needed := count * math.prod(shape)) > USABLE_SHARE * room:
            raise CnnjaxError(
                f"{count:,} images of {dimensions(shape)} take {needed / 1e9:,.1f} GB, and there "
                f"are {room / 1e9:,.1f} GB {where}; try a smaller data.shape"
            )

    def pour(self, write: Callable[[np.ndarray], Any]) -> tuple[Meta, Identity]:
        """Hands over the pixels, block by block, and learns which images they are."""
        content, labels, found = hashlib.sha256(), self.all_labels, []
        for block in self.blocks:
            write(pixels := np.ascontiguousarray(block.pixels))
            content.update(pixels.data)
            found.append((block.ids, block.pixel_ids, block.thumbnails))
        ids, pixel_ids, thumbnails = map(np.concatenate, zip(*found, strict=True))
        if len(ids) != len(labels):
            raise CnnjaxError(f"the data has {len(labels):,} labels but {len(ids):,} images")
        content.update(labels.data)
        counts = [(name, len(labels)) for name, labels in self.labels.items()]
        description = {"shape": self.preparation.shape, "classes": self.classes, "counts": counts}
        meta = {"description": description, "content": content.hexdigest(), "doubts": self.doubts}
        meta["preparation"] = dataclasses.asdict(self.preparation)
        copies = find_copies(thumbnails, labels, ids, pixel_ids)
        return meta, Identity(ids, pixel_ids, copies, sketches(thumbnails))

    def in_memory(self) -> Collection:
        self.check_fits(memory_bytes(), "of memory")
        images, filled = np.empty((len(self.all_labels), *self.preparation.shape), np.uint8), 0

        def write(pixels: np.ndarray) -> None:
            nonlocal images, filled
            if len(pixels) == len(images):  # the user's own array needs no copy
                images = pixels
            else:
                images[filled : filled + len(pixels)] = pixels
            filled += len(pixels)

        meta, identity = self.pour(write)
        return _collection(images, self.all_labels, meta, identity)


def file_stamp(paths: Iterable[str | Path]) -> str:
    """Changes whenever one of the files does."""
    stamp = hashlib.sha256()
    for path in paths:
        stamp.update(os.fsencode(path))
        with contextlib.suppress(OSError):  # reading it gives the better message
            info = os.stat(path)  # noqa: PTH116 (a Path for each of 60,000 files is slow)
            stamp.update(f" {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns} ".encode())
    return stamp.hexdigest()


def writable_cache(name: str) -> Path | None:
    with contextlib.suppress(OSError):
        if os.access(folder := cache_folder(name), os.W_OK):
            return folder
    return None


def _entries(source: list[Any], request: Request) -> Iterator[Path]:
    """Where earlier requests may have left what this one asks for, and last its own place."""
    alike = Request(None, request.fit), Request(request.shape, request.fit), request
    for each in dict.fromkeys(alike):
        with contextlib.suppress(OSError):
            yield cache_folder("data") / digest([*source, dataclasses.asdict(each)])


def cached(
    source: list[Any], request: Request, stamp: str, supply: Callable[[], Supply]
) -> Collection:
    """The source as requested, built from `supply` unless an entry is whole and has this stamp."""
    entries, stamp = list(_entries(source, request)), f"{DECODING_VERSION} {stamp}"
    for entry in entries:
        if found := _read(entry, stamp, request):
            return found
    if not writable_cache("data"):
        return supply().in_memory()
    entries[-1].mkdir(exist_ok=True)
    with FileLock(entries[-1] / "lock"):
        return _read(entries[-1], stamp, request) or _fill(entries[-1], stamp, supply())


def _check(meta: Meta, identity: bytes, stamp: str) -> str:
    return digest([meta, hashlib.sha256(identity).hexdigest(), stamp])


def _read(entry: Path, stamp: str, request: Request) -> Collection | None:
    """It needs no lock: files are replaced whole, and what is mapped is what was hashed."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        meta, check = json.loads((entry / "meta.json").read_bytes())
        if request.is_met_by(Preparation.from_description(meta["preparation"])):
            identity = (entry / "identity").read_bytes()
            if check == _check(meta, identity, stamp):
                with (entry / "content").open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() == meta["content"]:
                        return _open(file, meta, identity)
    return None


def _fill(entry: Path, stamp: str, supply: Supply) -> Collection:
    (entry / "content").unlink(missing_ok=True)
    supply.check_fits(shutil.disk_usage(entry).free, f"free in {entry.parents[1]} (CNNJAX_CACHE)")
    with replacing(entry / "content") as file:
        meta, columns = supply.pour(lambda pixels: file.write(pixels.data))
        file.write(supply.all_labels.data)
    identity = b"".join(column.astype("<u8").tobytes() for column in columns)
    write_atomically(entry / "identity", identity)
    write_atomically(
        entry / "meta.json", json.dumps([meta, _check(meta, identity, stamp)]).encode()
    )
    return _open(entry / "content", meta, identity)


def _open(file: Any, meta: Meta, identity: bytes) -> Collection:
    columns = np.frombuffer(identity, "<u8").reshape(5, -1)
    ids = columns[0]
    known = Identity(ids, columns[1], columns[2].astype(np.int64), columns[3:].reshape(-1, 2))
    content = np.asarray(np.memmap(file, np.uint8, "r"))
    images = content[: -4 * len(ids)].reshape(len(ids), *meta["description"]["shape"])
    labels = np.frombuffer(content[-4 * len(ids) :].tobytes(), "<i4")
    return _collection(images, labels, meta, known)


def _collection(
    images: np.ndarray, labels: np.ndarray, meta: Meta, identity: Identity
) -> Collection:
    description = meta["description"]
    return Collection(
        images,
        labels,
        tuple(description["classes"]),
        dict(description["counts"]),
        digest([description, meta["content"]]),  # checkpoints of every format hold this
        Preparation.from_description(meta["preparation"]),
        identity,
        doubts=meta["doubts"],
    )
