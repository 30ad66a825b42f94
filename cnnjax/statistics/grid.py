"""A sweep's trials by design and repeat, scored so that they can fairly be compared."""

import collections
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from cnnjax.statistics.epochs import Curve, plateau
from cnnjax.statistics.estimate import Estimate
from cnnjax.statistics.sample import Samples, Score
from cnnjax.statistics.variance import Block
from cnnjax.tracking.records import Outcome, Result, ranking_metric
from cnnjax.validation import Validation

REPEAT_KEYS = ("seed", "data.split_seed")
AT_CHANCE, WELL_ABOVE_CHANCE = 2, 5
"""In standard errors."""
Point = tuple[str, ...]
"""A design's level of each factor."""
Repeat = tuple[str | None, ...]


@dataclass(eq=False)
class Cell:
    """The trials of one design."""

    trials: dict[Repeat, Result] = field(default_factory=dict)
    curves: dict[Repeat, Curve] = field(default_factory=dict)
    scores: dict[Repeat, Score] = field(default_factory=dict)
    at_chance: int = 0
    extra_variance: float = 0.0
    """That of having chosen its rate."""

    def count(self, outcome: Outcome) -> int:
        return sum(trial.outcome is outcome for trial in self.trials.values())

    @property
    def failures(self) -> int:
        return self.at_chance + self.count(Outcome.DIVERGED)

    @property
    def is_comparable(self) -> bool:
        return bool(self.scores) and not self.failures


@dataclass(frozen=True, eq=False)
class Grid:
    levels: dict[str, list[str]]
    """Each factor that varies, with its values."""
    cells: dict[Point, Cell]
    last_epochs: int = 1
    """How many each score is the mean of."""
    blocks: dict[tuple, tuple[list[Point], Block]] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, results: Sequence[Result], epoch: int | None = None, may_stop_early: bool = True
    ) -> "Grid":
        """With an `epoch`, every trial counts as it stood then, dropped ones included."""
        levels = _levels(results)
        cells: dict[Point, Cell] = collections.defaultdict(Cell)
        outcomes = (Outcome.FINISHED, Outcome.DROPPED) if epoch else (Outcome.FINISHED,)
        kept = {at: r.validation for at, r in enumerate(results) if r.outcome in outcomes}
        kept = {at: own for at, own in kept.items() if _was_validated(results[at], own)}
        by_image, metric = all(kept.values()), ranking_metric(list(results))
        samples = Samples(metric)
        for at, result in enumerate(results):
            cell = cells[tuple(result.settings.get(key, "") for key in levels)]
            repeat = tuple(map(result.settings.get, REPEAT_KEYS))
            cell.trials[repeat] = result
            if at not in kept:
                continue
            if by_image and (validation := kept[at]):
                cell.curves[repeat] = Curve(samples.of(validation), validation.predictions[:epoch])
            else:
                cell.scores[repeat] = Score(_best_score(result, metric, epoch))
        _count_runs_at_chance(list(cells.values()))
        last = plateau(
            [[*c.curves.values()] for c in cells.values() if c.curves and not c.failures]
        )
        for cell in cells.values():
            cell.scores |= {
                r: curve.score(last, may_stop_early) for r, curve in cell.curves.items()
            }
        return cls(levels, dict(cells), last)

    @functools.cached_property
    def comparable(self) -> dict[Point, Cell]:
        return {point: cell for point, cell in self.cells.items() if cell.is_comparable}

    def estimate(self, weights: Mapping[Point, float], repeats: Sequence[Repeat]) -> Estimate:
        """A weighted sum of designs, each of which has a score for all these repeats."""
        # An unstable design's noise says nothing of the others', so it has a block of its own.
        unstable = [point for point in weights if point not in self.comparable]
        ordered = sorted(repeats, key=str)
        if (key := (*ordered, *unstable)) not in self.blocks:
            points = [
                p for p in unstable or self.comparable if self.cells[p].scores.keys() >= {*ordered}
            ]
            scores = [[self.cells[point].scores[repeat] for repeat in ordered] for point in points]
            self.blocks[key] = points, Block(scores)
        points, block = self.blocks[key]
        extra = sum(weight**2 * self.cells[p].extra_variance for p, weight in weights.items())
        return block.estimate(np.array([weights.get(point, 0) for point in points], float), extra)

    def difference(self, pairs: Sequence[tuple[Point, Point]]) -> tuple[Estimate, int] | None:
        """The mean of first less second, and over how many pairs.

        Where trials are missing it takes the largest complete block, so that no gap tilts it.
        """
        having: dict[Repeat, set[tuple[Point, Point]]] = collections.defaultdict(set)
        for pair in pairs:
            if all(point in self.comparable for point in pair):
                first, second = (self.cells[point].scores for point in pair)
                for repeat in (repeat for repeat in first if repeat in second):
                    having[repeat].add(pair)
        if not having:
            return None
        repeats = sorted(having, key=lambda repeat: -len(having[repeat]))
        options = [
            (repeats[:count], set.intersection(*(having[repeat] for repeat in repeats[:count])))
            for count in range(len(repeats), 0, -1)
        ]
        repeats, shared = max(options, key=lambda option: len(option[0]) * len(option[1]))
        weights = {
            point: sign / len(shared)
            for pair in shared
            for point, sign in zip(pair, (1, -1), strict=True)
        }
        return self.estimate(weights, repeats), len(shared)


def _levels(results: Sequence[Result]) -> dict[str, list[str]]:
    keys = dict.fromkeys(k for result in results for k in result.settings if k not in REPEAT_KEYS)
    levels = {k: _in_order([r.settings[k] for r in results if k in r.settings]) for k in keys}
    return {key: values for key, values in levels.items() if values[1:]}


def _in_order(values: list[str]) -> list[str]:
    try:
        return sorted(set(values), key=float)
    except ValueError:
        return list(dict.fromkeys(values))


def _was_validated(result: Result, validation: Validation | None) -> bool:
    if validation:
        return bool(len(validation.labels))
    return result.val_accuracy is not None or result.outcome is Outcome.DROPPED


def _best_score(result: Result, metric: str, epoch: int | None) -> float:
    if epoch is None:
        return result.metrics[f"best_val_{metric}"]
    return max(scores[f"val_{metric}"] for scores in result.history[:epoch])


def _count_runs_at_chance(cells: list[Cell]) -> None:
    """Where no design is far from chance, a run that is near it may still have learned."""
    heights = [[curve.above_chance for curve in cell.curves.values()] for cell in cells]
    can_be_learned = any(height > WELL_ABOVE_CHANCE for own in heights for height in own)
    for cell, own in zip(cells, heights, strict=True):
        cell.at_chance = sum(
            height < AT_CHANCE and (can_be_learned or curve.gives_one_answer)
            for height, curve in zip(own, cell.curves.values(), strict=True)
        )
