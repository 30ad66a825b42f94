"""What each factor does, and where another factor reverses it."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cnnjax.statistics.estimate import ALPHA, Estimate, holm
from cnnjax.statistics.grid import Grid

ALL_PAIRS_UP_TO = 5
EXTREMES = 6


@dataclass(frozen=True)
class Effect:
    level: str
    baseline: str
    difference: Estimate
    settings: int
    """How many combinations of the other factors it is paired over."""
    significant: bool = False
    """Whether one level beats the other, allowing for every comparison of the sweep."""

    def in_order(self) -> tuple[str, str]:
        """The level that is ahead, and the other."""
        pair = self.level, self.baseline
        return pair if self.difference.mean > 0 else pair[::-1]


@dataclass(frozen=True)
class Reversal:
    """Two levels of `factor`, each of which beats the other at some level of `condition`."""

    factor: str
    condition: str
    effects: dict[str, Effect]
    """At those two levels of the condition."""


def effects(grid: Grid, factor: str, given: Mapping[str, str] | None = None) -> list[Effect]:
    """Every pair of a few levels; of many, each against the first. `given` fixes other factors."""
    keys = list(grid.levels)
    at = keys.index(factor)
    present = {point[at] for point in grid.comparable}
    levels = [level for level in grid.levels[factor] if level in present]
    pairs = itertools.combinations(levels, 2)
    fixed = [(keys.index(key), level) for key, level in (given or {}).items()]
    points = [p for p in grid.comparable if all(p[place] == level for place, level in fixed)]
    found = []
    for baseline, level in itertools.islice(
        pairs, None if len(levels) <= ALL_PAIRS_UP_TO else len(levels) - 1
    ):
        matched = [(p, (*p[:at], baseline, *p[at + 1 :])) for p in points if p[at] == level]
        if difference := grid.difference(matched):
            found.append(Effect(level, baseline, *difference))
    return found


def judged(found: Mapping[str, list[Effect]]) -> dict[str, list[Effect]]:
    """All of a sweep's effects, with Holm's verdict on each."""
    verdicts = iter(holm([e.difference.p_value for own in found.values() for e in own]))
    return {
        factor: [replace(effect, significant=next(verdicts)) for effect in own]
        for factor, own in found.items()
    }


def reversals(grid: Grid, main_effects: int) -> list[Reversal]:
    """Both directions must stand, each allowing for all effects and all places looked at."""
    candidates, looks = [], main_effects
    for factor, condition in itertools.permutations(grid.levels, 2):
        by_pair: dict[tuple[str, str], dict[str, Effect]] = {}
        for level in grid.levels[condition]:
            for effect in effects(grid, factor, {condition: level}):
                by_pair.setdefault((effect.level, effect.baseline), {})[level] = effect
                looks += 1
        candidates += [(factor, condition, simple) for simple in by_pair.values()]
    found = []
    for factor, condition, simple in candidates:
        sure = [item for item in simple.items() if item[1].difference.p_value * looks <= ALPHA]
        sure.sort(key=lambda item: item[1].difference.mean)
        if sure and sure[0][1].difference.mean < 0 < sure[-1][1].difference.mean:
            ends = {level: replace(e, significant=True) for level, e in (sure[-1], sure[0])}
            found.append(Reversal(factor, condition, ends))
    return found


def extremes(found: list[Effect]) -> list[Effect]:
    """Of too many effects to read, the highest and the lowest, in their order."""
    order = np.argsort([effect.difference.mean for effect in found], kind="stable").tolist()
    return [found[at] for at in sorted({*order[:EXTREMES], *order[-EXTREMES:]})]
