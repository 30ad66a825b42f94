"""A sweep's designs in order of merit, and the one to take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from cnnjax.statistics.effects import Effect, Reversal
from cnnjax.statistics.estimate import Estimate, holm
from cnnjax.statistics.grid import REPEAT_KEYS, Cell, Grid, Point
from cnnjax.tracking.records import Outcome, Result, name_of, ranked


@dataclass(frozen=True)
class Design:
    """The trials that differ only in their seed and their split."""

    name: str
    settings: dict[str, str]
    repeats: int
    val: Estimate | None
    """None if it failed in only some repeats: the others are the lucky ones."""
    test: Estimate | None
    diverged: int
    at_chance: int
    dropped: int
    gives_one_answer: bool
    balanced_accuracy: float | None
    shift_consistency: float | None
    parameters: int | None
    multiply_adds: int | None
    run_id: str | None
    """Of its best run."""
    point: Point = field(repr=False)
    best_run: Result | None = field(repr=False, compare=False)

    @property
    def is_stable(self) -> bool:
        return not (self.diverged or self.at_chance)

    @property
    def is_eligible(self) -> bool:
        return self.is_stable and not self.dropped and self.val is not None

    @property
    def cost(self) -> tuple[int, int]:
        return self.multiply_adds or 0, self.parameters or 0


def designs(grid: Grid) -> list[Design]:
    """Best first, a tie by the loss. Those that lost repeats, then the unstable, come last."""
    found = [
        _design(grid, point, cell)
        for point, cell in grid.cells.items()
        if cell.scores or cell.failures
    ]

    def standing(design: Design) -> tuple[float, ...]:
        score = round(design.val.mean, 12) if design.val else 0
        loss = design.best_run.metrics.get("best_val_loss", 0) if design.best_run else 0
        return not design.is_stable, design.dropped, -score, loss

    return sorted(found, key=standing)


def _design(grid: Grid, point: Point, cell: Cell) -> Design:
    trial, finished = next(iter(cell.trials.values())), ranked(list(cell.trials.values()))
    settings = {key: value for key, value in trial.settings.items() if key not in REPEAT_KEYS}
    diverged, dropped = cell.count(Outcome.DIVERGED), cell.count(Outcome.DROPPED)
    repeats, curves = len(finished) + diverged + dropped, list(cell.curves.values())
    val = test = None
    if not diverged and cell.at_chance in (0, len(finished)):
        val = grid.estimate({point: 1}, list(cell.scores))
        tests = [run.test_accuracy for run in finished if run.test_accuracy is not None]
        test = Estimate.of(tests) if tests else None
        if dropped:  # those that went on were chosen for being ahead
            val, test = (
                Estimate(val.mean, None, val.count),
                test and Estimate(test.mean, None, test.count),
            )
    costs = finished[0].metrics if finished else {}
    return Design(
        name_of(settings) or ("all seeds" if trial.settings else trial.name),
        settings,
        repeats,
        val,
        test,
        diverged,
        cell.at_chance,
        dropped,
        bool(curves) and all(curve.gives_one_answer for curve in curves),
        _mean([curve.balanced_accuracy for curve in curves]) if val else None,
        _mean(_metric(finished, "shift_consistency")) if val else None,
        int(costs["parameters"]) if costs else None,
        int(costs["multiply_adds"]) if costs else None,
        finished[0].run_id if finished else None,
        point,
        finished[0] if finished else None,
    )


def _metric(runs: Sequence[Result], name: str) -> list[float]:
    return [run.metrics[name] for run in runs if name in run.metrics]


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


@dataclass(frozen=True)
class Recommendation:
    design: Design
    cheapest: Design | None
    """Of those that are not measurably worse; perhaps the same. None without intervals."""
    shortfall: Estimate | None
    """By how much the cheapest is behind, if it is another."""


def recommend(
    grid: Grid,
    ranking: list[Design],
    effects: Mapping[str, list[Effect]],
    reversals: Sequence[Reversal],
) -> Recommendation | None:
    """The highest score, unless it has a beaten level and a design without one keeps up with it.

    An effect rests on all the trials, and a design's own score on only a few.
    """
    if not (eligible := [design for design in ranking if design.is_eligible]):
        return None
    reversed_factors = {reversal.factor for reversal in reversals}
    beaten = {
        (key, effect.in_order()[1])
        for key, own in effects.items()
        for effect in own
        if effect.significant and key not in reversed_factors
    }

    def is_beaten(design: Design) -> bool:
        return not beaten.isdisjoint(design.settings.items())

    best = eligible[0]
    if is_beaten(best):
        rivals = (design for design, _ in _keeping_up(grid, best, eligible))
        best = next((design for design in rivals if not is_beaten(design)), best)
    if best.val is None or best.val.margin is None:
        return Recommendation(best, None, None)
    # A beaten level is measurably worse, even where the design's own few runs cannot show it.
    cheaper = [
        (design, gap)
        for design, gap in _keeping_up(grid, best, eligible)
        if design.cost < best.cost
        and beaten.isdisjoint(design.settings.items() - best.settings.items())
    ]
    cheapest, gap = min(cheaper, key=lambda pair: pair[0].cost, default=(best, None))
    return Recommendation(best, cheapest, gap)


def _keeping_up(grid: Grid, best: Design, among: list[Design]) -> list[tuple[Design, Estimate]]:
    """The designs that `best` does not beat, each with how far it is behind."""
    gaps = [
        (design, found[0])
        for design in among
        if design is not best and (found := grid.difference([(best.point, design.point)]))
    ]
    verdicts = holm([gap.p_value for _, gap in gaps])
    return [
        (design, gap)
        for (design, gap), differs in zip(gaps, verdicts, strict=True)
        if gap.margin is not None and not (differs and gap.mean > 0)
    ]


def pareto_front(costs: Sequence[float], accuracies: Sequence[float]) -> list[int]:
    """The positions that nothing as cheap matches, from the cheapest up."""
    front: list[int] = []
    for position in sorted(range(len(costs)), key=lambda at: (costs[at], -accuracies[at])):
        if not front or accuracies[position] > accuracies[front[-1]]:
            front.append(position)
    return front
