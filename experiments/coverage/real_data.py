"""`compare` on disjoint draws of real images, beside Student's interval over seeds alone.

python -m experiments.coverage.real_data FOLDER_OF_IDX_FILES --draws 24
"""

import argparse
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import chi2, norm, t
from tabulate import tabulate
from tqdm import tqdm

import cnnjax as cj
from cnnjax.config import DataConfig
from cnnjax.data import load_collection
from cnnjax.statistics.effects import Effect
from cnnjax.statistics.findings import Findings
from cnnjax.tracking.records import Result

IMAGES, REPEATS = 1500, 3
GRID: dict[str, list] = {"window": [3, 7], "pool": ["max", "avg", "l2"]}
SETTINGS: dict[str, Any] = {"stride": 2, "lr": 0.003, "enabled": False}
DESIGNS = 6


def effects_of(findings: Findings) -> list[Effect]:
    return [effect for own in findings.effects.values() for effect in own]


def plain_differences(findings: Findings) -> list[float]:
    """Of the last epoch's accuracy, without the code that is on trial."""

    def accuracy(factor: str, level: str) -> float:
        runs = [run for run in findings.results if run.settings[f"model.{factor}"] == level]
        return float(np.mean([run.history[-1]["val_accuracy"] for run in runs]))

    return [
        accuracy(factor, effect.level) - accuracy(factor, effect.baseline)
        for factor, own in findings.effects.items()
        for effect in own
    ]


def by_seeds_alone(runs: Sequence[Result]) -> list[Effect]:
    """Each run at its best epoch, and a claim wherever the interval leaves out zero."""
    ordered = sorted(runs, key=lambda run: GRID["pool"].index(run.settings["model.pool"]))
    found = effects_of(Findings.of([dataclasses.replace(run, read_file=None) for run in ordered]))
    return [dataclasses.replace(e, significant=e.difference.p_value < 0.05) for e in found]


def columns(draws: list[list[Effect]]) -> np.ndarray:
    """Means, half-widths and claims, each by draw and effect."""
    rows = [
        [(e.difference.mean, e.difference.margin or 0, e.significant) for e in d] for d in draws
    ]
    return np.moveaxis(np.array(rows), 2, 0)


def tally(name: str, draws: list[list[Effect]], truths: np.ndarray) -> list[Any]:
    means, margins, claims = columns(draws)
    covered, agrees = np.abs(means - truths) <= margins, np.sign(means) == np.sign(truths)
    verdicts = int((claims * agrees).sum()), int((claims * ~agrees).sum())
    return [name, f"{covered.sum()} of {covered.size}", 100 * np.median(margins), *verdicts]


def seeds_to_match(draws: list[list[Effect]], half_width: float) -> tuple[int, float]:
    """How many seeds bring the median half-width that low, and what it would then cover.

    Both follow from the variance between seeds and the variance between draws.
    """
    means, margins, _ = columns(draws)
    per_seed = REPEATS * np.mean((margins / t.ppf(0.975, REPEATS - 1)) ** 2, 0)
    per_draw = np.maximum(means.var(0, ddof=1) - per_seed / REPEATS, 0)
    for seeds in itertools.count(REPEATS):
        spread = per_seed * chi2.median(seeds - 1) / (seeds - 1)
        widths = t.ppf(0.975, seeds - 1) * np.sqrt(spread / seeds)
        if np.median(widths) <= half_width:
            break
    return seeds, float(np.mean(2 * norm.cdf(widths / np.sqrt(per_draw + per_seed / seeds)) - 1))


def study(images: np.ndarray, labels: np.ndarray, draws: int, seed: int) -> str:
    order = (
        np.random.default_rng(seed).permutation(len(labels))[: draws * IMAGES].reshape(draws, -1)
    )
    compared, alone, differences = [], [], []
    for number, chosen in enumerate(tqdm(order, "Draws", disable=None)):
        data = images[chosen], labels[chosen]
        seeds = REPEATS * (seed * draws + number) + np.arange(REPEATS)
        findings = cj.compare(GRID, data, seed=seeds[0], trials=DESIGNS * REPEATS, **SETTINGS)
        compared.append(effects_of(findings))
        differences.append(plain_differences(findings))
        alone.append(by_seeds_alone(cj.run_sweep(GRID | {"seed": seeds}, data, **SETTINGS)))
    # Each draw is held to the mean of the others.
    truths = (np.sum(differences, 0) - differences) / (draws - 1)
    rows = [tally("compare", compared, truths), tally("seeds alone", alone, truths)]
    needed, coverage = seeds_to_match(alone, rows[0][2] / 100)
    headers = ["Method", "Covered", "Median half-width", "Right", "Wrong"]
    names = [f"{effect.level} − {effect.baseline}" for effect in compared[0]]
    effects = (f"{name} {100 * own:+.2f}" for name, own in zip(names, truths.mean(0), strict=True))
    table = tabulate(rows, headers, "github", floatfmt=".2f")
    return (
        f"True effects: {', '.join(effects)}\n\n{table}\n\n"
        f"Seeds alone need {DESIGNS * needed} trainings to be as narrow, and cover {coverage:.0%}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="MNIST's or Fashion-MNIST's four IDX archives")
    parser.add_argument("--draws", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0, help="of the draws and the trainings")
    options = parser.parse_args()
    collection = load_collection(DataConfig(source="idx", path=options.folder), None)
    print(study(collection.images, collection.labels, options.draws, options.seed))
