"""Which epochs a run is judged by. The best one would flatter whichever design is noisiest."""

from collections.abc import Sequence

import numpy as np

from cnnjax.statistics.sample import Sample, Score

DECLINE = 3
"""Standard errors by which a run must fall from its peak before an earlier epoch counts."""
MOST_AVERAGED = 0.6
"""Of a run's epochs."""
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

    It is the same for all designs, and only as many as move no design's score by two standard
    errors, nor one more than another by one.
    """
    shortest = min((len(curve.scores) for curves in designs for curve in curves), default=0)
    if (most := int(MOST_AVERAGED * shortest)) < 2:
        return 1
    backwards = np.array([np.mean([c.scores[::-1][:most] for c in own], 0) for own in designs])
    drifts = np.cumsum(backwards, 1) / np.arange(1, most + 1) - backwards[:, :1]
    splits = len({curve.sample for curve in designs[0]})
    error = designs[0][0].sample.standard_error(backwards[:, 0].max()) / np.sqrt(splits)
    moved = (np.abs(drifts).max(0) > 2 * error) | (np.ptp(drifts, 0) > error)
    return int(np.append(moved, True).argmax())
