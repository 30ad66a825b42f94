"""Sweeps whose true effects are known, judged by the code that judges real ones.

python -m experiments.coverage.simulation --replicates 2000
"""

import argparse
import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri
from tabulate import tabulate

from cnnjax.statistics.effects import Effect, effects, judged, reversals
from cnnjax.statistics.grid import Grid
from cnnjax.statistics.rates import RATE, at_best_rates
from cnnjax.statistics.stopping import need, next_repeats
from cnnjax.tracking.records import Outcome, Result, name_of
from cnnjax.validation import Validation


@dataclass(frozen=True)
class World:
    """A run gets an image right if a sum of normal terms passes a threshold.

    The fields from `design_by_image` on are those terms' deviations, beside the image's own
    difficulty of 1. At 80% accuracy, 0.035 of a term that all images share is one point.
    """

    images: int = 1350
    folds: int = 3
    """With 1, every repeat validates on the same tenth."""
    windows: int = 2
    pools: int = 3
    rates: int = 1
    """Equally good ones. The first pool has only one, so choosing among them could tilt."""
    epochs: int = 1
    group_size: int = 1
    metric: str = "accuracy"
    minority: float = 0.5
    gain: float = 0.0
    """In true accuracy, for each step along a factor."""
    design_by_image: float = 0.095
    run_by_image: float = 0.115
    seed: float = 0.01
    seed_by_window: float = 0.008
    """Designs with the same window start from the same weights."""
    training_set: float = 0.012


WORLDS = {
    "like Fashion-MNIST": World(),
    "images dominate": World(design_by_image=0.4, seed=0, seed_by_window=0),
    "seeds dominate": World(seed=0.08, seed_by_window=0.04),
    "seeds match the images": World(seed=0.025),
    "two designs": World(windows=1, pools=2, seed=0.03),
    "one split": World(folds=1, seed=0.04),
    "groups of 15": World(group_size=15),
    "balanced accuracy, 9 to 1": World(metric="balanced_accuracy", minority=0.1),
    "best of 3 rates, 4 epochs": World(windows=1, rates=3, epochs=4),
}


@dataclass(frozen=True)
class Trained(Result):
    kept: Validation | None = None

    @classmethod
    def of(cls, settings: dict[str, str], kept: Validation, metric: str) -> "Trained":
        return cls(name_of(settings), settings, Outcome.FINISHED, metric=metric, kept=kept)

    @property
    def validation(self) -> Validation | None:
        return self.kept


class Draw:
    """One data set of a world, on which any number of repeats can be trained."""

    def __init__(self, world: World, rng: np.random.Generator) -> None:
        self.world, self.rng = world, rng
        self.points = [
            (window, pool, rate)
            for window, pool in itertools.product(range(world.windows), range(world.pools))
            for rate in range(world.rates if pool else 1)
        ]
        count, designs = world.images, len(self.points)
        self.ids = rng.integers(0, 2**63, count, np.uint64)
        self.groups = np.arange(count) // world.group_size
        self.labels = (rng.random(count) < world.minority).astype(np.int8)
        size = designs, self.groups[-1] + 1
        lasting = rng.normal(size=size[1]) + rng.normal(0, world.design_by_image, size)
        self.lasting = lasting[:, self.groups]
        # A training set's effect is the mean of its parts', so overlapping sets are alike.
        parts = max(world.folds, 2)
        own = rng.normal(0, world.training_set * np.sqrt(parts - 1), (parts, designs))
        at_first_rate = [self.points.index((window, pool, 0)) for window, pool, _ in self.points]
        self.training_sets = ((own.sum(0) - own) / (parts - 1))[:, at_first_rate]
        terms = world.design_by_image, world.run_by_image, world.seed, world.seed_by_window
        deviation = np.sqrt(1 + np.sum(np.square([*terms, world.training_set])))
        truths = [0.8 + world.gain * (window + pool) for window, pool, _ in self.points]
        self.thresholds = ndtri(truths) * deviation

    def repeat(self, seed: int) -> list[Result]:
        world, rng, fold = self.world, self.rng, seed % self.world.folds
        held = np.flatnonzero(self.groups % (world.folds if world.folds > 1 else 10) == fold)
        starts = rng.normal(0, world.seed_by_window, world.windows)
        shifts = self.thresholds + self.training_sets[fold] + starts[[p[0] for p in self.points]]
        shifts += rng.normal(0, world.seed, len(shifts))
        noise = rng.normal(0, world.run_by_image, (world.epochs, len(shifts), len(held)))
        wrong = self.lasting[:, held] + noise > shifts[:, None]
        images = self.ids[held], self.groups[held], self.labels[held]
        results: list[Result] = []
        for point, predictions in zip(self.points, (images[2] ^ wrong).swapaxes(0, 1), strict=True):
            settings = dict(
                zip(("window", "pool", RATE, "seed"), map(str, (*point, seed)), strict=True)
            )
            validation = Validation(*images, predictions)
            results.append(Trained.of(settings, validation, world.metric))
        return results


def command(draw: Draw, repeats: int, margin: float | None) -> tuple[list[Effect], bool]:
    """A sweep's effects, and whether it finds a reversal."""
    results: list[Result] = []
    done = 0
    while done < repeats:
        results += [result for seed in range(done, repeats) for result in draw.repeat(seed)]
        grid, done = at_best_rates(Grid.of(results)), repeats
        by_factor = judged({factor: effects(grid, factor) for factor in grid.levels})
        found = [effect for own in by_factor.values() for effect in own]
        if margin:
            wanted = need([effect.difference for effect in found], done, margin).repeats
            repeats = min(next_repeats(done, wanted, draw.world.folds), 24)
    return found, bool(reversals(grid, len(found)))


@dataclass(frozen=True)
class Tally:
    coverage: float
    claims: float
    """The share of commands that claim any difference."""
    half_width: float
    bias: float
    repeats: float


def simulate(world: World, repeats: int, replicates: int, margin: float | None = None) -> Tally:
    rng = np.random.default_rng(repeats)
    errors, margins, counts, claims = [], [], [], []
    for _ in range(replicates):
        found, reverses = command(Draw(world, rng), repeats, margin)
        claims.append(reverses or any(effect.significant for effect in found))
        for effect in found:
            truth = world.gain * (int(effect.level) - int(effect.baseline))
            errors.append(effect.difference.mean - truth)
            margins.append(effect.difference.margin)
            counts.append(effect.difference.count)
    covered = np.abs(errors) <= np.array(margins)
    figures = covered.mean(), np.mean(claims), np.median(np.array(margins)), np.mean(errors)
    return Tally(*map(float, (*figures, np.mean(counts))))


def table(replicates: int) -> str:
    cases: list[tuple[str, World, int, float | None]] = [
        (name, world, repeats, None) for name, world in WORLDS.items() for repeats in (3, 10)
    ]
    cases += [
        (f"{name}, margin 1.5", WORLDS[name], 3, 0.015)
        for name in ("two designs", "seeds dominate")
    ]
    cases += [("true steps of 1 point", World(gain=0.01), repeats, None) for repeats in (3, 10)]
    cases += [
        ("training sets 3 times as variable", World(training_set=0.021), n, None) for n in (3, 10)
    ]
    rows = []
    for name, world, repeats, margin in cases:
        tally = simulate(world, repeats, replicates, margin)
        percents = tally.coverage, tally.claims, tally.half_width, tally.bias
        rows.append([name, tally.repeats, *(100 * figure for figure in percents)])
    headers = ["World", "Repeats", "Covered, %", "Claim, %", "Median half-width", "Bias"]
    return tabulate(rows, headers, "github", floatfmt=("", ".3g", ".1f", ".1f", ".2f", "+.2f"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=2000)
    print(table(parser.parse_args().replicates))
