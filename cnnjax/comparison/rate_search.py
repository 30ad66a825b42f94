"""A learning rate for one design, from a few short trainings.

They are judged by their training loss, so the images that compare the designs choose nothing.
"""

import math
from collections.abc import Sequence

from cnnjax.tracking.records import Outcome, Result

FACTOR, MOST_STEPS = 3, 6
SHORT_SHARE = 1 / 3
"""Of a repeat's epochs."""
TIE = 0.01
"""Losses are equal that differ by less than this share, and half this amount."""
BROKEN, CLOSE = 2.0, 1.15
"""Losses, as multiples of the best: of a rate that is past the edge, and of one nearly as good."""


def short_epochs(epochs: int) -> int:
    return max(1, round(SHORT_SHARE * epochs))


class RateSearch:
    """Tries the candidates or, given only a `start`, its neighbours, and widens at an edge."""

    def __init__(self, start: float, candidates: Sequence[float] = ()) -> None:
        steps = range(-MOST_STEPS, MOST_STEPS + 1)
        self.ladder = sorted(candidates) or [float(f"{start * FACTOR**step:.3g}") for step in steps]
        self.first = self.ladder if candidates else self.ladder[MOST_STEPS - 1 : MOST_STEPS + 2]
        self.start = self.ladder.index(start) if candidates else MOST_STEPS
        self.losses: dict[float, float] = {}
        self.dead: set[float] = set()
        """Rates that diverged, or left the network with one answer."""

    def ask(self) -> list[float]:
        """The rates to try next; none once the best has a worse one on either side."""
        if not self.losses:
            return self.first
        tried = sorted(map(self.ladder.index, self.losses))
        best, wanted = self.ladder.index(self._lowest_loss), []
        if best == tried[0] or self._lowest_loss in self.dead:  # a dead loss has no slope to follow
            wanted.append(tried[0] - 1)
        if best == tried[-1]:
            wanted.append(tried[-1] + 1)
        return [self.ladder[step] for step in wanted if 0 <= step < len(self.ladder)]

    def tell(self, rate: float, result: Result) -> None:
        finished = result.outcome is Outcome.FINISHED
        self.losses[rate] = result.history[-1]["train_loss"] if finished else math.inf
        if not finished or result.metrics["val_classes_predicted"] == 1:
            self.dead.add(rate)

    @property
    def _lowest_loss(self) -> float:
        """Of rates that tie, the nearest to the start; so a flat loss leads nowhere."""
        tie = min(self.losses.values()) * (1 + TIE) + TIE / 2
        tied = [rate for rate, loss in self.losses.items() if loss <= tie]
        return min(tied, key=lambda rate: abs(self.ladder.index(rate) - self.start))

    @property
    def rate(self) -> float:
        """Right below a rate that breaks, some seeds break too; so step down if it costs little."""
        best, rates = self._lowest_loss, sorted(self.losses)
        at, loss = rates.index(best), self.losses[best]
        if 0 < at < len(rates) - 1:
            below, above = rates[at - 1], rates[at + 1]
            breaks = above in self.dead or self.losses[above] > BROKEN * loss
            if breaks and self.losses[below] < CLOSE * loss:
                return below
        return best
