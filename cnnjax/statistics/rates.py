"""Each design of a sweep at its best learning rate, chosen without flattering it."""

import collections
import dataclasses

import numpy as np

from cnnjax.statistics.grid import Cell, Grid, Point, Repeat
from cnnjax.statistics.sample import Score
from cnnjax.statistics.variance import Block

RATE = "optimizer.lr"
PARTS = 5


def at_best_rates(grid: Grid) -> Grid:
    """The grid without the rate as a factor, if it has that and another."""
    if RATE not in grid.levels or len(grid.levels) == 1:
        return grid
    at = list(grid.levels).index(RATE)
    candidates: dict[Point, list[Cell]] = collections.defaultdict(list)
    for point, cell in grid.cells.items():
        candidates[point[:at] + point[at + 1 :]].append(cell)
    levels = {key: values for key, values in grid.levels.items() if key != RATE}
    cells = {point: _best(own) for point, own in candidates.items()}
    return Grid(levels, cells, grid.last_epochs)


def _mean(cell: Cell) -> float:
    return float(np.mean([score.mean for score in cell.scores.values()] or [0]))


def _best(candidates: list[Cell]) -> Cell:
    stable = [cell for cell in candidates if cell.is_comparable]
    if not stable:
        return min(candidates, key=lambda cell: (not cell.failures, cell.failures, -_mean(cell)))
    fullest = max((cell.scores.keys() for cell in stable), key=len)
    stable = [cell for cell in stable if cell.scores.keys() == fullest]
    best = max(stable, key=_mean)
    scores = _cross_fitted(stable)
    # Repeats that choose for each other agree too well, most where the choice is in doubt.
    doubt = Block([list(scores.values()), [best.scores[repeat] for repeat in scores]])
    variance = doubt.estimate(np.array([1.0, -1.0])).variance
    return dataclasses.replace(best, scores=scores, extra_variance=variance)


def _cross_fitted(candidates: list[Cell]) -> dict[Repeat, Score]:
    """Each image of each repeat, at the rate that did best in other repeats on other images."""
    repeats = list(candidates[0].scores)
    sums = np.array([[_by_part(cell.scores[repeat]) for repeat in repeats] for cell in candidates])
    elsewhere = sums.sum(1, keepdims=True) - sums if repeats[1:] else sums
    if sums.shape[2] > 1:
        elsewhere = elsewhere.sum(2, keepdims=True) - elsewhere
    scores = {}
    for repeat, choices in zip(repeats, elsewhere.argmax(0), strict=True):
        options = [cell.scores[repeat] for cell in candidates]
        if sample := options[0].sample:
            rights = np.array([option.right for option in options])
            images = np.arange(rights.shape[1])
            scores[repeat] = sample.score(rights[choices[sample.parts(PARTS)], images])
        else:
            scores[repeat] = options[choices[0]]
    return scores


def _by_part(score: Score) -> np.ndarray:
    if score.sample is None or score.right is None:
        return np.array([score.mean])
    return np.bincount(score.sample.parts(PARTS), score.right * score.sample.weights, PARTS)
