"""What a run answered for each validation image, the scores of that, and what ranks higher."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

Epoch = dict[str, float]
"""`train_loss`, the `seconds` spent in steps and the end `time`. With validation images, also
`val_loss`, `val_accuracy` and `val_balanced_accuracy`."""


def accuracy(predictions: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(predictions == labels))


def balanced_accuracy(predictions: np.ndarray, labels: np.ndarray) -> float:
    """The mean recall of the classes that are present."""
    images, right = np.bincount(labels), np.bincount(labels, predictions == labels)
    return float(np.mean(right[images > 0] / images[images > 0]))


METRICS = {"accuracy": accuracy, "balanced_accuracy": balanced_accuracy}


def rank(scores: Mapping[str, float], metric: str, prefix: str = "val_") -> tuple[float, float]:
    """A key that sorts the best first: the higher metric, and in a tie the lower loss."""
    return -scores[prefix + metric], scores[f"{prefix}loss"]


def best_epoch(history: Sequence[Epoch], metric: str = "accuracy") -> int:
    """Its position. With no validation images to choose by, it is the last."""
    if "val_loss" not in history[-1]:
        return len(history) - 1
    return min(range(len(history)), key=lambda epoch: rank(history[epoch], metric))


@dataclass(frozen=True, eq=False)
class Validation:
    ids: np.ndarray
    """Of each image's content."""
    groups: np.ndarray
    """Images that are not independent, such as copies, share a number."""
    labels: np.ndarray
    predictions: np.ndarray
    """(epochs, images)"""

    def encode(self) -> bytes:
        return safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in vars(self).items()})

    @classmethod
    def decode(cls, content: bytes) -> "Validation":
        return cls(**safetensors.numpy.load(content))
