"""Validation images as a sample: a run's score, and how far each group of images moved it."""

import functools
from dataclasses import dataclass

import numpy as np

from cnnjax.validation import Validation


class Sample:
    """One split's validation images, weighed as the metric weighs them."""

    def __init__(self, validation: Validation, metric: str) -> None:
        self.ids, self.labels = validation.ids, validation.labels
        # A group goes by its least id, which is the same in every run that has its images.
        _, member = np.unique(validation.groups, return_inverse=True)
        least = np.full(member.max() + 1, self.ids.max())
        np.minimum.at(least, member, self.ids)
        self.groups, self.member = np.unique(least[member], return_inverse=True)
        self.classes = np.unique(self.labels, return_inverse=True)[1]
        self.strata = self.classes * (metric == "balanced_accuracy")
        self.sizes = np.bincount(self.strata)
        self.weights = 1 / (len(self.sizes) * self.sizes[self.strata])
        _, cell, counts = np.unique(
            self.member * len(self.sizes) + self.strata, return_inverse=True, return_counts=True
        )
        self.leverage = counts[cell] / self.sizes[self.strata]
        squares = np.bincount(self.member, self.weights) ** 2
        self.effective_size = float(1 / squares.sum())
        """How many independent images of equal weight would say as much."""
        self.degrees_of_freedom = float(squares.sum() ** 2 / (squares**2).sum() - 1)

    @functools.cached_property
    def majority_share(self) -> float:
        return float(np.bincount(self.classes).max() / len(self.classes))

    def standard_error(self, score: float) -> float:
        return float(np.sqrt(max(score * (1 - score), 0) / self.effective_size))

    def parts(self, count: int) -> np.ndarray:
        """Each image's part, of `count`. It keeps groups whole, and is the same in any sample."""
        return (self.groups % self.groups.dtype.type(count)).astype(int)[self.member]

    def score(self, right: np.ndarray) -> "Score":
        """`right` is 1 for each image that a run got right, or the share of epochs that did."""
        mean = float(right @ self.weights)
        centres = (np.bincount(self.strata, right) / self.sizes)[self.strata]
        alone = self.leverage == 1
        # A group pulls the mean towards itself, so its residual is too small.
        residuals = (right - np.where(alone, mean, centres)) / np.sqrt(1 - self.leverage * ~alone)
        return Score(mean, self, right, np.bincount(self.member, self.weights * residuals))


@dataclass(frozen=True, eq=False)
class Score:
    mean: float
    sample: Sample | None = None
    """None for a run that kept no result for each image."""
    right: np.ndarray | None = None
    influence: np.ndarray | None = None
    """Of each of the sample's groups on the mean. Their squares sum to its variance."""


class Samples:
    """Gives the runs that validated on the same images the same `Sample`."""

    def __init__(self, metric: str) -> None:
        self.metric = metric
        self.known: dict[tuple[bytes, bytes], Sample] = {}

    def of(self, validation: Validation) -> Sample:
        key = validation.ids.tobytes(), validation.labels.tobytes()
        if key not in self.known:
            self.known[key] = Sample(validation, self.metric)
        return self.known[key]
