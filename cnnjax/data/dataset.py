"""Every source becomes one array of uint8 images, with labels and three lists of indices."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cnnjax.config import DataConfig
from cnnjax.errors import CnnjaxError
from cnnjax.files import digest
from cnnjax.geometry import Shape

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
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
    place: str | None = None
    """A hash of the path that it was read from, if any."""

    def indices(self) -> dict[str, np.ndarray]:
        ends = np.cumsum(list(self.counts.values()))
        parts = np.split(np.arange(len(self.labels), dtype=np.int32), ends[:-1])
        return dict(zip(self.counts, parts, strict=True))


Loader = Callable[[Shape], Collection]
"""Gives a source's images at a shape."""


@dataclass(frozen=True, eq=False)
class Dataset:
    images: np.ndarray
    """(N, H, W, C) uint8, often mapped from the cache."""
    labels: np.ndarray
    classes: tuple[str, ...]
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    origin: dict[str, Any]
    """The content's hash and the split's settings, which fix all of the above, and its `place`."""

    @property
    def fingerprint(self) -> str:
        return digest({key: value for key, value in self.origin.items() if key != "place"})

    @property
    def shape(self) -> Shape:
        return self.images.shape[1:]

    @functools.cached_property
    def sample(self) -> np.ndarray:
        count = min(len(self.train), max(64, STATISTICS_BYTES // self.images[0].size))
        return self.images[self.train[np.linspace(0, len(self.train) - 1, count).astype(int)]]

    @functools.cached_property
    def statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's mean and standard deviation, on the scale of 0 to 255."""
        channels = np.ascontiguousarray(self.sample.reshape(-1, self.shape[2]).T)
        return channels.mean(1).astype("f4"), np.maximum(channels.std(1), 1).astype("f4")


def split(collection: Collection, config: DataConfig) -> Dataset:
    """Hold out from the training images whichever of test and validation the source lacks."""
    parts = collection.indices()
    if "train" not in parts:
        raise CnnjaxError(f"the data has no training images, only {' and '.join(parts)}")
    if len(np.unique(collection.labels[parts["train"]])) < 2:
        raise CnnjaxError("training needs images of at least two classes")
    rng = np.random.default_rng(config.split_seed)
    for name, fraction in ("test", config.test_fraction), ("val", config.val_fraction):
        if name not in parts:
            pool = parts["train"]
            if config.split == "last":
                held = np.arange(len(pool)) >= len(pool) - round(len(pool) * fraction)
            else:
                held = _stratified(collection.labels[pool], fraction, rng)
            parts["train"], parts[name] = pool[~held], pool[held]
    if not len(parts["val"]) and len(parts["test"]) and "test" not in collection.counts:
        parts["val"], parts["test"] = parts["test"], parts["val"]
    if not (len(parts["val"]) and len(parts["train"])):
        raise CnnjaxError("too few images to hold any out for validation: a class needs two")
    held, kept = (collection.labels[parts[name]] for name in ("val", "train"))
    if config.split == "last" and not np.isin(held, kept).all():
        raise CnnjaxError("data.split=last would hold out whole classes, since this data is sorted")
    how = config.model_dump(include={"val_fraction", "test_fraction", "split", "split_seed"})
    return Dataset(
        collection.images,
        collection.labels,
        collection.classes,
        origin={"content": collection.fingerprint, "split": how, "place": collection.place},
        **parts,
    )


def _stratified(labels: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """A random share of each class: at least one image, but never its last."""
    order = np.lexsort((rng.permutation(len(labels)), labels))
    counts = np.bincount(labels)
    wanted = np.minimum(np.maximum(np.round(counts * fraction), 1), counts - 1)
    rank = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    held = np.empty(len(labels), bool)
    held[order] = rank < np.repeat(wanted, counts)
    return held
