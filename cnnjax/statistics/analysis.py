"""Everything that a sweep's trials show, as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cnnjax.statistics.designs import Design, Recommendation, designs, recommend
from cnnjax.statistics.effects import Effect, Reversal, effects, judged, reversals
from cnnjax.statistics.grid import Grid
from cnnjax.statistics.rates import RATE, at_best_rates
from cnnjax.statistics.sample import Sample
from cnnjax.tracking.baseline import Baseline
from cnnjax.tracking.records import Outcome, Result, ranking_metric


@dataclass(frozen=True)
class Analysis:
    metric: str
    grid: Grid
    """What the effects compare: each design at its best rate."""
    effects: dict[str, list[Effect]]
    """By the factor's full key."""
    reversals: list[Reversal]
    designs: list[Design]
    recommendation: Recommendation | None
    epoch: int | None
    """Set if trials were dropped. Those that went on were chosen for being ahead, so effects
    compare all as they stood before the first was dropped."""
    samples: list[Sample]
    """Each split's validation images. None are known of runs from 0.3.0."""

    @classmethod
    def of(cls, trials: Sequence[Result], planned: bool = False) -> "Analysis":
        """`planned` says that `compare` chose the rates, and that the last epoch is what counts."""
        epoch = min((len(t.history) for t in trials if t.outcome is Outcome.DROPPED), default=None)
        swept = Grid.of(trials, epoch, may_stop_early=not planned)
        grid = at_best_rates(swept)
        found = {key: effects(grid, key) for key in grid.levels}
        if RATE in swept.levels and not planned:
            found[RATE] = effects(swept, RATE)
        found = judged(found)
        opposed = reversals(grid, sum(map(len, found.values())))
        finished = at_best_rates(Grid.of(trials)) if epoch else grid
        ranking = designs(finished)
        # Each design is already at its best rate, whatever a rate does on average.
        factors = {key: found[key] for key in grid.levels}
        choice = recommend(finished, ranking, factors, opposed)
        samples = [c.sample for cell in swept.cells.values() for c in cell.curves.values()]
        metric, splits = ranking_metric(list(trials)), list(dict.fromkeys(samples))
        return cls(metric, grid, found, opposed, ranking, choice, epoch, splits)

    @property
    def images(self) -> int:
        """How many were validated on."""
        return len(np.unique(np.concatenate([s.ids for s in self.samples] or [np.zeros(0)])))

    @property
    def majority_share(self) -> float | None:
        """The accuracy of always giving the commonest answer."""
        return float(np.mean([s.majority_share for s in self.samples])) if self.samples else None

    @property
    def baseline(self) -> Baseline:
        classes = max((int(sample.classes.max()) + 1 for sample in self.samples), default=0)
        return Baseline(self.majority_share or 0, classes, self.images)
