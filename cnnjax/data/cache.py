"""Decoded images on disk, checked against their hash on every load and rebuilt if they fail."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from cnnjax.data.dataset import Collection
from cnnjax.data.identity import Identity, first_alike, row_ids
from cnnjax.data.preparation import Preparation
from cnnjax.errors import CnnjaxError
from cnnjax.files import cache_folder, digest, replacing
from cnnjax.geometry import Shape

DECODING_VERSION = 1
"""Raise this when IDX files or arrays would decode differently. It makes users download again."""


@dataclass(frozen=True)
class Supply:
    """A source ready to be read. Its images come in blocks, so memory stays bounded."""

    shape: Shape
    classes: tuple[str, ...]
    labels: dict[str, np.ndarray]
    """By split, in the order in which the images come."""
    blocks: Iterable[np.ndarray]

    def description(self) -> dict[str, Any]:
        counts = [(name, len(labels)) for name, labels in self.labels.items()]
        return {"shape": self.shape, "classes": self.classes, "counts": counts}

    def all_labels(self) -> np.ndarray:
        return np.concatenate(list(self.labels.values())).astype("<i4")

    def in_memory(self) -> Collection:
        blocks = list(self.blocks)
        images = np.ascontiguousarray(np.concatenate(blocks) if blocks[1:] else blocks[0])
        content = hashlib.sha256(images.data)
        content.update(self.all_labels().data)
        return _collection(images, self.all_labels(), self.description(), content.hexdigest())


def file_stamp(paths: Iterable[str | Path]) -> str:
    """Changes whenever one of the files does."""
    stamp = hashlib.sha256()
    for path in paths:
        stamp.update(os.fsencode(path))
        with contextlib.suppress(OSError):  # reading it gives the better message
            info = os.stat(path)  # noqa: PTH116 (a Path for each of 60,000 files is slow)
            stamp.update(f" {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns} ".encode())
    return stamp.hexdigest()


def cached(identity: list[Any], stamp: str, supply: Callable[[], Supply]) -> Collection:
    """The entry for `identity`, built from `supply` unless it is whole and has this `stamp`."""
    entry = cache_folder("data") / digest(identity)
    entry.mkdir(exist_ok=True)
    with FileLock(entry / "lock"):
        return _read(entry, stamp) or _fill(entry, stamp, supply())


def cached_at(
    source: list[Any], shape: Shape | None, stamp: str, supply: Callable[[], Supply]
) -> Collection:
    """A source at `shape`. Where that is its own shape, the entry that it may have serves."""
    at_own_shape = cache_folder("data") / digest([*source, None])
    if shape and at_own_shape.is_dir():
        with FileLock(at_own_shape / "lock"):
            if found := _read(at_own_shape, stamp, shape):
                return found
    return cached([*source, shape], stamp, supply)


def _check(description: dict[str, Any], content_hash: str, stamp: str) -> str:
    return digest([description, content_hash, f"{DECODING_VERSION} {stamp}"])


def _read(entry: Path, stamp: str, shape: Shape | None = None) -> Collection | None:
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        meta = json.loads((entry / "meta.json").read_bytes())
        if shape in (None, tuple(meta["description"]["shape"])):
            with (entry / "content").open("rb") as file:
                content_hash = hashlib.file_digest(file, "sha256").hexdigest()
            if meta["check"] == _check(meta["description"], content_hash, stamp):
                return _open(entry, meta["description"], content_hash)
    return None


def _fill(entry: Path, stamp: str, supply: Supply) -> Collection:
    labels, description = supply.all_labels(), supply.description()
    content, images = hashlib.sha256(), 0
    with replacing(entry / "content") as file:
        for block in supply.blocks:
            images += len(block)
            pixels = np.ascontiguousarray(block).data
            content.update(pixels)
            file.write(pixels)
        if images != len(labels):
            raise CnnjaxError(f"the data has {len(labels):,} labels but {images:,} images")
        content.update(labels.data)
        file.write(labels.data)
    check = _check(description, content.hexdigest(), stamp)
    with replacing(entry / "meta.json") as file:
        file.write(json.dumps({"description": description, "check": check}).encode())
    return _open(entry, description, content.hexdigest())


def _open(entry: Path, description: dict[str, Any], content_hash: str) -> Collection:
    count = sum(size for _, size in description["counts"])
    images = np.memmap(entry / "content", np.uint8, "r", shape=(count, *description["shape"]))
    labels = np.fromfile(entry / "content", "<i4", offset=images.nbytes)
    return _collection(np.asarray(images), labels, description, content_hash)


def _collection(
    images: np.ndarray, labels: np.ndarray, description: dict[str, Any], content_hash: str
) -> Collection:
    classes, counts = tuple(description["classes"]), dict(description["counts"])
    ids, fingerprint = row_ids(images), digest([description, content_hash])
    identity, preparation = Identity(ids, ids, first_alike(ids)), Preparation(images.shape[1:])
    return Collection(images, labels, classes, counts, fingerprint, preparation, identity)
