"""Every source becomes one array of uint8 images, with labels and three lists of indices."""

import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cnnjax.data.doubts import class_doubts, copy_doubts
from cnnjax.data.identity import Identity, joined
from cnnjax.data.preparation import Preparation
from cnnjax.files import digest
from cnnjax.geometry import Shape, dimensions

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
SKETCHES = {"train": "sketches", "val": "val_sketches"}
"""Where a model's record keeps each split's sketches."""
STATISTICS_BYTES = 4 << 20
"""The mean and deviation come from an even sample of the training images of about this size."""


@dataclass(frozen=True, eq=False)
class Collection:
    """A source's images as it supplies them, one split after another."""

    images: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...]
    counts: dict[str, int]
    fingerprint: str
    """A hash of the content."""
    preparation: Preparation
    identity: Identity
    place: str | None = None
    """A hash of the path that it was read from, if any."""
    files: Sequence[str] | None = None
    table_groups: np.ndarray | None = None
    """A number for each image, shared by those that a table puts in one group."""
    doubts: Sequence[str] = ()
    """What is suspect about how the source is laid out."""

    def indices(self) -> dict[str, np.ndarray]:
        ends = np.cumsum(list(self.counts.values()))
        parts = np.split(np.arange(len(self.labels), dtype=np.int32), ends[:-1])
        return dict(zip(self.counts, parts, strict=True))

    @functools.cached_property
    def groups(self) -> np.ndarray:
        """A number for each image. Copies share one, and so do the images of a table's group."""
        copies = self.identity.copies
        return copies if self.table_groups is None else joined(copies, self.table_groups)

    def name_of(self, index: int) -> str:
        """An image's file or, in arrays, its split and its row there."""
        if self.files:
            return self.files[index]
        for split, count in self.counts.items():
            if index < count:
                return f"{split}[{index}]"
            index -= count
        raise IndexError(index)

    def short_name(self, index: int) -> str:
        """Without the folder that the files share."""
        above = os.path.commonpath([self.files[0], self.files[-1]]) + os.sep if self.files else ""
        return self.name_of(index).removeprefix(above)


Loader = Callable[[Shape | Preparation], Collection]
"""Gives a source's images at a shape, or prepared exactly as a model's were."""


@dataclass(frozen=True, eq=False)
class Dataset:
    collection: Collection
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    provenance: dict[str, str]
    """Where each split came from, in words."""
    inherited: np.ndarray
    """The images that the starting weights were trained on."""

    @property
    def images(self) -> np.ndarray:
        """(N, H, W, C) uint8, often mapped from the cache."""
        return self.collection.images

    @property
    def labels(self) -> np.ndarray:
        return self.collection.labels

    @property
    def classes(self) -> tuple[str, ...]:
        return self.collection.classes

    @property
    def groups(self) -> np.ndarray:
        return self.collection.groups

    @property
    def shape(self) -> Shape:
        return self.images.shape[1:]

    @property
    def ids(self) -> np.ndarray:
        """A uint64 for each image, from its content in the source, whatever the `shape`."""
        return self.collection.identity.ids

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the content and the split."""
        parts = [hashlib.sha256(getattr(self, name).tobytes()).hexdigest() for name in SPLITS]
        return digest([self.collection.fingerprint, self.collection.preparation.scale, parts])

    @property
    def seen(self) -> np.ndarray:
        """The images that a model will have been trained on, in this run or before it."""
        return np.concatenate([self.train, self.inherited])

    @functools.cached_property
    def record(self) -> dict[str, np.ndarray]:
        """What a model keeps in order to know each split's images again."""
        identity = self.collection.identity
        parts = {"train": self.seen, "val": self.val, "test": self.test}
        record = {name: identity.record(index) for name, index in parts.items()}
        if self.collection.files:  # people convert and resize files
            for name, key in SKETCHES.items():
                record[key] = identity.sketches[np.unique(identity.copies[parts[name]])]
        return record

    @functools.cached_property
    def test_copies(self) -> np.ndarray:
        """For each of `test`, whether it has a copy among the training images."""
        copies = self.collection.identity.copies
        return np.isin(copies[self.test], copies[self.seen])

    @functools.cached_property
    def doubts(self) -> list[str]:
        """What can be trained on, but is probably not what the user meant."""
        return [*self.collection.doubts, *class_doubts(self), *copy_doubts(self)]

    def describe(self) -> str:
        """One line: the images, classes and size, and where each split came from."""
        parts = [
            f"{len(getattr(self, name)):,} {name} ({self.provenance[name]})" for name in SPLITS
        ]
        size, preparation = dimensions(self.shape), self.collection.preparation
        if preparation.scale:
            size += ", from values of {:g} to {:g}".format(*preparation.scale)
        line = f"{len(self.labels):,} images in {len(self.classes):,} classes at {size}: "
        line += ", ".join(parts)
        if copies := self.collection.identity.surplus:
            line += f"; {copies:,} {'is a copy' if copies == 1 else 'are copies'}"
        return line

    @functools.cached_property
    def sample(self) -> np.ndarray:
        count = min(len(self.train), max(64, STATISTICS_BYTES // self.images[0].size))
        return self.images[self.train[np.linspace(0, len(self.train) - 1, count).astype(int)]]

    @functools.cached_property
    def statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's mean and standard deviation, on the scale of 0 to 255."""
        channels = np.ascontiguousarray(self.sample.reshape(-1, self.shape[2]).T)
        return channels.mean(1).astype("f4"), np.maximum(channels.std(1), 1).astype("f4")
