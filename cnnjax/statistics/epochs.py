"""Which epochs a run is judged by. The best one would flatter whichever design is noisiest."""

from collections.abc import Sequence

import numpy as np

from cnnjax.statistics.sample import Sample, Score

DECLINE = 3
"""Standard errors by which a run must fall from its peak before an earlier epoch counts."""
ONE_ANSWER = 0.99


class Curve:
    """One run's answers, epoch by epoch."""

    def __init__(self, sample: Sample, predictions: np.ndarray) -> None:
        self.sample, self.predictions = sample, predictions
        self.right = predictions == sample.labels
        self.scores = self.right @ sample.weights

    def score(self, last: int, may_stop_early: bool) -> Score:
        """Over the last few epochs or, after a clear decline, at other images' peak."""
        right = self.right[-last:].mean(0)
        peak = self.scores.max()
        declined = peak - self.scores[-last:].mean() > DECLINE * self.sample.standard_error(peak)
        if may_stop_early and declined:
            halves = self.sample.parts(2) == 1
            for half in halves, ~halves:
                right[half] = self.right[
                    np.argmax(self.right @ (self.sample.weights * ~half)), half
                ]
        return self.sample.score(right)

    @property
    def gives_one_answer(self) -> bool:
        answers = np.bincount(self.predictions[-1]).max() / self.predictions.shape[1]
        return bool(answers > max(ONE_ANSWER, self.sample.majority_share))

    @property
    def balanced_accuracy(self) -> float:
        classes = self.sample.classes
        return float(np.mean(np.bincount(classes, self.right[-1]) / np.bincount(classes)))

    @property
    def above_chance(self) -> float:
        """In standard errors of the last epoch's balanced accuracy."""
        counts = np.bincount(self.sample.classes)
        if len(counts) < 2:
            return np.inf
        chance = 1 / len(counts)
        error = np.sqrt(chance * (1 - chance) * np.sum(1 / counts)) / len(counts)
        return float((self.balanced_accuracy - chance) / error)


def plateau(designs: Sequence[Sequence[Curve]]) -> int:
    """How many last epochs to average, which steadies the images that lie on a boundary.

    It is the same for all designs: at most half, and only as many as move no design's score by
    a standard error.
    """
    most = min((len(curve.scores) // 2 for curves in designs for curve in curves), default=1)
    for curves in designs:
        backwards = np.mean([curve.scores[::-1][: max(most, 1)] for curve in curves], 0)
        drift = np.cumsum(backwards) / np.arange(1, len(backwards) + 1) - backwards[0]
        samples = {curve.sample for curve in curves}
        error = curves[0].sample.standard_error(backwards[0]) / np.sqrt(len(samples))
        most = min([most, *np.flatnonzero(np.abs(drift) > error).tolist()])
    return max(most, 1)
