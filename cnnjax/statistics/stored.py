"""The findings of a sweep that lies in a store."""

import json

from cnnjax.errors import CnnjaxError
from cnnjax.statistics.findings import ANSWER, Findings, without_test_scores
from cnnjax.tracking.catalog import Catalog
from cnnjax.tracking.records import COMPARES, Outcome, Result, SweepRun


def stored_trials(store: Catalog, sweep: SweepRun) -> list[Result]:
    """Of a sweep that `compare` made, only the last training shows its test score."""
    trials = store.trials(sweep)
    return without_test_scores(trials) if COMPARES in sweep.tags else trials


def stored_findings(store: Catalog, sweep: SweepRun) -> tuple[Findings, list[Result]]:
    """And all its trials."""
    if not (trials := stored_trials(store, sweep)):
        raise CnnjaxError(f"the sweep '{sweep.name}' has no trials yet")
    if any(trial.outcome is Outcome.DROPPED for trial in trials):
        trials = [store.with_curve(trial) for trial in trials]
    answer = json.loads(store.read(sweep.run_id, ANSWER) or "{}")
    return Findings.of(trials, COMPARES in sweep.tags, answer.get("stop", "")), trials
