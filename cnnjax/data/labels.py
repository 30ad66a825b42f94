"""Labels in the forms that people keep them, as class indices that agree across splits."""

import numbers
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cnnjax.errors import CnnjaxError, unknown


def flat_labels(labels: Any, what: str) -> np.ndarray:
    """Flat, column or one-hot labels as one whole number or one string for each image."""
    labels = np.asarray(labels)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim == 2 and labels.dtype.kind in "biuf":
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()):
            raise CnnjaxError(f"{what} has rows that are not one-hot; each image needs one class")
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise CnnjaxError(f"{what} has the shape {labels.shape}; give one label for each image")
    if labels.dtype.kind == "O":
        present = [
            isinstance(v, str | bytes) or (isinstance(v, numbers.Real) and v == v) for v in labels
        ]
        if not all(present):
            raise CnnjaxError(f"{what} has missing values, first at image {present.index(False)}")
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == np.rint(labels))).all():
        raise CnnjaxError(f"{what} has fractions or missing values; labels must name classes")
    if labels.dtype.kind in "biuf":
        return labels.astype(np.int64)
    return np.char.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels.astype(str)


def class_name(value: Any) -> str:
    # macOS stores accents in file names as separate characters; other systems do not.
    return unicodedata.normalize("NFC", str(value))


def number_classes(
    labels: Mapping[str, np.ndarray],
) -> tuple[tuple[str, ...], dict[str, np.ndarray]]:
    """The sorted class names, and each split's labels as indices into them."""
    distinct = {split: np.unique(values, return_inverse=True) for split, values in labels.items()}
    names = {split: [class_name(v) for v in values] for split, (values, _) in distinct.items()}
    known = set(names["train"]) if "train" in names else set().union(*names.values())
    numeric = all(name.removeprefix("-").isdecimal() for name in known)
    classes = tuple(sorted(known, key=lambda name: (int(name) if numeric else 0, name)))
    return classes, {
        split: class_indices(names[split], classes, f"class in {split}:")[inverse]
        for split, (_, inverse) in distinct.items()
    }


def class_indices(names: Sequence[str], classes: Sequence[str], what: str) -> np.ndarray:
    index = {name: position for position, name in enumerate(classes)}
    for name in names:
        if name not in index:
            raise CnnjaxError(f"the training images lack a class: {unknown(what, name, classes)}")
    return np.array([index[name] for name in names], np.int32)
