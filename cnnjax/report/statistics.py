"""What each swept factor does to validation accuracy, and how sure that is.

The seed is the unit of noise. Trials that share one also share their order of batches, and the
other factors' interactions are not noise at all, so each seed gives one paired mean difference,
and the interval is Student's over those.
"""

import collections
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from cnnjax.tracking.records import Outcome, Result

SEED = "seed"
ALL_PAIRS_UP_TO = 5
EXTREMES = 6


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None
    """Half the 95% interval. None where the values cannot show their own noise."""
    count: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        count, mean = len(values), float(np.mean(values))
        if np.ptp(values) < 1e-12:  # accuracies are counts, so a few seeds can agree by chance
            return cls(mean, None, count)
        error = np.std(values, ddof=1) / np.sqrt(count)
        return cls(mean, float(stdtrit(count - 1, 0.975) * error), count)

    def __str__(self) -> str:
        margin = "" if self.margin is None else f" ± {100 * self.margin:.2f}"
        return f"{100 * self.mean:.2f}{margin}"


@dataclass(frozen=True)
class Scores:
    """Validation accuracies that can fairly be compared, with each one's settings."""

    trials: list[tuple[dict[str, str], float]]
    levels: dict[str, list[str]]
    """Each factor that varies, but for the seed, with its values."""
    epoch: int | None
    """Set if trials were dropped. Those that went on were chosen for being ahead, so all are
    compared as they stood before the first was dropped."""

    @classmethod
    def of(cls, results: list[Result]) -> "Scores":
        dropped = [result for result in results if result.outcome is Outcome.DROPPED]
        epoch = min((len(result.history) for result in dropped), default=None)

        def score(result: Result) -> float:
            if epoch is None:
                return result.metrics["best_val_accuracy"]
            return max(scores["val_accuracy"] for scores in result.history[:epoch])

        scored = (r for r in results if r.outcome in (Outcome.FINISHED, Outcome.DROPPED))
        trials = [(result.settings, score(result)) for result in scored]
        keys = dict.fromkeys(key for result in results for key in result.settings if key != SEED)
        levels = {
            key: _in_order([r.settings[key] for r in results if key in r.settings]) for key in keys
        }
        return cls(trials, {key: values for key, values in levels.items() if values[1:]}, epoch)

    def blocks(self, *factors: str) -> dict[tuple, dict[tuple[str, ...], float]]:
        """For each (seed, other settings), the scores by the values of `factors`."""
        blocks: dict[tuple, dict[tuple[str, ...], float]] = collections.defaultdict(dict)
        for settings, score in self.trials:
            others = tuple(settings.get(key) for key in self.levels if key not in factors)
            blocks[settings.get(SEED), others][tuple(settings[key] for key in factors)] = score
        return blocks


def _in_order(values: list[str]) -> list[str]:
    try:
        return sorted(set(values), key=float)
    except ValueError:
        return list(dict.fromkeys(values))


@dataclass(frozen=True)
class Effect:
    level: str
    baseline: str
    difference: Estimate
    settings: int
    """How many combinations of the other factors it is paired over."""

    def in_order(self) -> tuple[str, str]:
        """The level that is ahead, and the other."""
        pair = self.level, self.baseline
        return pair if self.difference.mean > 0 else pair[::-1]

    def sentence(self, factor: str) -> str:
        size, margin = abs(self.difference.mean), self.difference.margin
        ahead, behind = (f"{factor}={level}" for level in self.in_order())
        gap, seeds = f"{100 * size:.2f} points", self.difference.count
        basis = f"{seeds} seed{'s' * (seeds != 1)}"
        if self.settings > 1:
            basis += f", each over {self.settings} settings of the other factors"
        if margin is None and size < 1e-12:
            return f"{ahead} and {behind} score the same ({basis})."
        if margin is None:
            why = "with one seed" if seeds == 1 else "as the seeds agree exactly"
            doubt = f"{why} this cannot be told from noise"
            return f"{ahead} is {gap} above {behind}, but {doubt} ({basis})."
        interval = f"95% interval {100 * (size - margin):+.2f} to {100 * (size + margin):+.2f}"
        if size > margin:
            return f"{ahead} beats {behind} by {gap} ({interval}; {basis})."
        return f"{ahead} is {gap} above {behind}, which is within noise ({interval}; {basis})."


def effects(scores: Scores, factor: str) -> list[Effect]:
    """Every pair of a few levels; of many, each against the first."""
    present = {settings[factor] for settings, _ in scores.trials}
    levels = [level for level in scores.levels[factor] if level in present]
    if len(levels) <= ALL_PAIRS_UP_TO:
        pairs = list(itertools.combinations(levels, 2))
    else:
        pairs = [(levels[0], level) for level in levels[1:]]
    blocks = scores.blocks(factor)
    found = []
    for baseline, level in pairs:
        by_seed: dict[str | None, dict[tuple, float]] = collections.defaultdict(dict)
        for (seed, others), block in blocks.items():
            if (level,) in block and (baseline,) in block:
                by_seed[seed][others] = block[level,] - block[baseline,]
        if by_seed:
            seeds, shared = _complete(list(by_seed.values()))
            means = [float(np.mean([seed[others] for others in shared])) for seed in seeds]
            found.append(Effect(level, baseline, Estimate.of(means), len(shared)))
    return found


def extremes(found: list[Effect]) -> list[Effect]:
    """Of too many effects to read, the highest and the lowest, in their order."""
    order = np.argsort([effect.difference.mean for effect in found], kind="stable").tolist()
    return [found[at] for at in sorted({*order[:EXTREMES], *order[-EXTREMES:]})]


def _complete(seeds: list[dict[tuple, float]]) -> tuple[list[dict[tuple, float]], set[tuple]]:
    """Seeds and the settings that all of them have, so that gaps tilt no seed's mean."""
    seeds = sorted(seeds, key=len, reverse=True)
    options = [
        (seeds[:count], set.intersection(*map(set, seeds[:count])))
        for count in range(len(seeds), 0, -1)
    ]
    return max(options, key=lambda option: len(option[0]) * len(option[1]))


def cell_means(scores: Scores, rows: str, columns: str) -> np.ndarray:
    """Mean scores by two factors, every cell over the same other settings. NaN where none ran."""
    blocks = list(scores.blocks(rows, columns).values())
    fullest = max(blocks, key=len).keys()
    complete = [block for block in blocks if fullest <= block.keys()]
    means = {cell: np.mean([block[cell] for block in complete]) for cell in fullest}
    return np.array(
        [
            [means.get((row, column), np.nan) for column in scores.levels[columns]]
            for row in scores.levels[rows]
        ]
    )


def pareto_front(costs: Sequence[float], accuracies: Sequence[float]) -> list[int]:
    """The positions that nothing as cheap matches, from the cheapest up."""
    front: list[int] = []
    for position in sorted(range(len(costs)), key=lambda at: (costs[at], -accuracies[at])):
        if not front or accuracies[position] > accuracies[front[-1]]:
            front.append(position)
    return front
