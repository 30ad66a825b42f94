"""A sweep's trials as a DataFrame, and grouped over their seeds."""

import contextlib
from collections import Counter
from dataclasses import dataclass, replace

import pandas as pd

from cnnjax.files import as_text
from cnnjax.report.statistics import SEED, Estimate
from cnnjax.tracking.records import Outcome, Result, name_of, ranked

COUNTS = ("best_epoch", "parameters", "multiply_adds")
METRICS = (*COUNTS, "train_seconds", "images_per_second")


def trial_frame(results: list[Result]) -> pd.DataFrame:
    """Finished trials first, best first."""
    ordered = ranked(results) + [r for r in results if r.outcome is not Outcome.FINISHED]
    frame = pd.DataFrame(
        {
            "name": result.name,
            **result.settings,
            "outcome": str(result.outcome),
            "val_accuracy": result.val_accuracy,
            "test_accuracy": result.test_accuracy,
            **{metric: result.metrics.get(metric) for metric in METRICS},
            "reason": result.reason,
            "run_id": result.run_id,
        }
        for result in ordered
    )
    for key in {key for result in results for key in result.settings}:
        with contextlib.suppress(ValueError):
            frame[key] = pd.to_numeric(frame[key])
    return frame


def as_csv(frame: pd.DataFrame) -> str:
    safe = frame.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    safe = safe.astype(dict.fromkeys(COUNTS, "Int64"))
    return safe.rename(columns=as_text).to_csv(index=False)


@dataclass(frozen=True)
class Design:
    """The finished trials that differ only in their seed."""

    name: str
    val: Estimate
    test: Estimate | None
    parameters: int
    multiply_adds: int
    lost_seeds: int


def _design_name(result: Result) -> str:
    name = name_of({key: value for key, value in result.settings.items() if key != SEED})
    return name or ("all seeds" if result.settings else result.name)


def designs(results: list[Result]) -> list[Design]:
    """Best first, by mean validation accuracy.

    A design that lost seeds to divergence or halving kept only its lucky ones, so it gets no
    interval and comes after the others.
    """
    groups: dict[str, list[Result]] = {}
    for result in ranked(results):
        groups.setdefault(_design_name(result), []).append(result)
    unlucky = Counter(
        _design_name(r) for r in results if r.outcome in (Outcome.DIVERGED, Outcome.DROPPED)
    )

    def estimate(values: list[float], lost: int) -> Estimate:
        return replace(Estimate.of(values), margin=None) if lost else Estimate.of(values)

    found = []
    for name, seeds in groups.items():
        tests = [seed.test_accuracy for seed in seeds if seed.test_accuracy is not None]
        val = estimate([seed.metrics["best_val_accuracy"] for seed in seeds], unlucky[name])
        test = estimate(tests, unlucky[name]) if tests else None
        parameters, multiply_adds = (
            int(seeds[0].metrics[k]) for k in ("parameters", "multiply_adds")
        )
        found.append(Design(name, val, test, parameters, multiply_adds, unlucky[name]))
    return sorted(found, key=lambda design: (design.lost_seeds, -design.val.mean))


DESIGN_HEADERS = ("#", "design", "seeds", "val %", "test %", "parameters", "multiply-adds")


def design_rows(found: list[Design]) -> list[tuple[str, ...]]:
    return [
        (
            str(rank),
            d.name,
            f"{d.val.count} of {d.val.count + d.lost_seeds}" if d.lost_seeds else str(d.val.count),
            str(d.val),
            str(d.test or ""),
            f"{d.parameters:,}",
            f"{d.multiply_adds:,}",
        )
        for rank, d in enumerate(found, 1)
    ]
