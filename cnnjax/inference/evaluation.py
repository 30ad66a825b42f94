"""Score a trained model on a labelled data set."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tabulate import tabulate

from cnnjax.config import DataConfig
from cnnjax.data import Loader, split
from cnnjax.data.dataset import SPLITS
from cnnjax.data.labels import class_indices
from cnnjax.errors import CnnjaxError, check_choice
from cnnjax.inference.model import Classifier

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    classes: tuple[str, ...]
    split: str
    index: np.ndarray
    """Which of the data's images were scored."""
    labels: np.ndarray
    probabilities: np.ndarray
    source: str = ""

    @property
    def predictions(self) -> np.ndarray:
        return self.probabilities.argmax(1)

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.predictions == self.labels))

    @property
    def confusion(self) -> np.ndarray:
        """Counts by true class (rows) and predicted class (columns)."""
        size = len(self.classes)
        cells = self.labels * size + self.predictions
        return np.bincount(cells, minlength=size**2).reshape(size, size)

    @property
    def per_class(self) -> dict[str, dict[str, float]]:
        images = np.bincount(self.labels, minlength=len(self.classes))
        right = np.bincount(self.labels, self.predictions == self.labels, len(self.classes))
        return {
            name: {"images": int(count), "accuracy": float(hits / count)}
            for name, count, hits in zip(self.classes, images, right, strict=True)
            if count
        }

    def __repr__(self) -> str:
        rows = [(name, c["images"], f"{c['accuracy']:.4f}") for name, c in self.per_class.items()]
        table = tabulate(rows, ["class", "images", "accuracy"], disable_numparse=True)
        images = f"{len(self.labels):,} images ({self.split})"
        return f"data={self.source}: accuracy {self.accuracy:.4f} on {images}\n\n{table}"


def evaluate(
    model: Classifier,
    load: Loader,
    part: str | None = None,
    own_data: bool = False,
) -> Evaluation:
    """On `part`, or else on the test images, or else on all. `load` gives the data at a shape.

    `own_data` says that this is where the training data was, whatever is there now. A model
    also knows the path that it was trained from.
    """
    models = model.members
    collections = {shape: load(shape) for shape in {own.network.input_shape for own in models}}
    collection = collections[models[0].network.input_shape]
    parts = collection.indices()
    origins = [
        own.origin["split"]
        for own in models
        if own.origin.get("content") == collections[own.network.input_shape].fingerprint
    ]
    own_data |= any(own.origin.get("place") == (collection.place or "") for own in models)
    if origins:
        # This is the training data: only what every model held out may count as test or val.
        held = [split(collection, DataConfig(**origin)) for origin in origins]
        parts = {
            name: functools.reduce(np.intersect1d, [getattr(data, name) for data in held])
            for name in SPLITS
        }
    elif own_data and (part or "test") not in (*parts, "all"):
        raise CnnjaxError(
            "the data has changed since this run, so its held-out images are unknown: name other "
            "data, or use --split all to score the training images too"
        )
    parts["all"] = np.arange(len(collection.labels))
    part = part or ("test" if "test" in parts else "all")
    check_choice("split", part, parts)
    if not len(index := parts[part]):
        raise CnnjaxError(f"the {part} split has no images")
    labels = _as_model_classes(collection.classes, model.classes)[collection.labels[index]]
    each = [
        own.probabilities_at(collections[own.network.input_shape].images, index) for own in models
    ]
    return Evaluation(model.classes, part, index, labels, np.mean(each, 0))


def _as_model_classes(names: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Classes match by name. Bare numbers, as in IDX files, count through a model's names."""
    numbered = all(name.isdecimal() and int(name) < len(classes) for name in names)
    if numbered and len(names) == len(classes) and not any(name.isdecimal() for name in classes):
        meanings = ", ".join(f"{number} as {name}" for number, name in enumerate(classes[:10]))
        log.warning("The data's classes are only numbered: taking %s.", meanings)
        return np.array([int(name) for name in names])
    return class_indices(names, classes, "class")
