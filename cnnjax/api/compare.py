"""Compare designs, and train the one that wins."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from cnnjax.api.training import Run, checked_sweep, run_of
from cnnjax.comparison.scheduler import Compare
from cnnjax.statistics.findings import Findings


@dataclass(frozen=True, repr=False)
class Comparison(Findings):
    best: Run | None = None
    """The recommended design, trained on all images but the test's. None if none is stable."""


def compare(grid: Mapping[str, Iterable[Any]], data: Any = None, **settings: Any) -> Comparison:
    """Say what each factor in `grid` does, and which design to take. It plans its own repeats.

    The arguments are those of `run_sweep`. `trials` is the most trainings to spend on repeats, and
    `margin` the half-width, in points, that every interval should reach. Without `lr`, each
    design gets its own.
    """
    scheduler = Compare(sweep := checked_sweep(grid, data, settings))
    findings = scheduler.run()
    best = run_of(sweep, scheduler.final) if scheduler.final else None
    return Comparison(**{f.name: getattr(findings, f.name) for f in fields(Findings)}, best=best)
