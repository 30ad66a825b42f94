"""Write one sweep to MLflow. Every write first looks at what is there, so any can be repeated."""

import dataclasses
import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from cnnjax.errors import CnnjaxError
from cnnjax.tracking import records
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import Outcome, Result, SweepPlan, Update
from cnnjax.tracking.store import STORE_ERRORS, Store, as_result

# isort: split
# The store has configured MLflow by now.
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

PARENT, RUN_NAME = "mlflow.parentRunId", "mlflow.runName"
STATUS = {
    Outcome.RUNNING: "RUNNING",
    Outcome.FINISHED: "FINISHED",
    Outcome.DIVERGED: "FAILED",
    Outcome.FAILED: "FAILED",
    Outcome.DROPPED: "KILLED",
    Outcome.INTERRUPTED: "KILLED",
}
LONGEST_VALUE = 5000


def is_transient(error: BaseException) -> bool:
    """A server that is down, a busy database or a full disk, as opposed to a refusal."""
    if isinstance(error, MlflowException):
        return error.get_http_status_code() >= 429 or "disk is full" in str(error)
    return isinstance(error, STORE_ERRORS) and "not a database" not in str(error)


def _ms(seconds: float) -> int:
    return round(1000 * seconds)


@dataclass
class OpenRun:
    run_id: str
    logged: set[tuple[str, int]]
    """The metric points that the run holds."""


class Writer:
    def __init__(self, location: Location, experiment: str, plan: SweepPlan, lock: Path) -> None:
        self.store, self.plan = Store(location), plan
        self.client = self.store.client
        self.open: dict[str, OpenRun] = {}
        self.size = functools.cache(self._size)
        with FileLock(lock):  # the jobs of one sweep may be separate processes
            self.experiment = self._experiment(experiment)
            self.sweep_id = self._sweep_run()

    def _experiment(self, name: str) -> str:
        if experiment := self.client.get_experiment_by_name(name):
            if experiment.lifecycle_stage == "deleted":
                raise CnnjaxError(
                    f"the MLflow experiment '{name}' was deleted, and its name stays taken: "
                    "restore it, or give tracking.experiment=ANOTHER_NAME"
                )
            return experiment.experiment_id
        location = self.store.location
        artifacts = None if location.is_server else (location.folder / "mlruns").as_uri()
        # Without this tag the dashboard opens on its view for language models.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return self.client.create_experiment(name, artifacts, tags)

    def _find(self, tag: str, key: str) -> list[Run]:
        return self.store.search([self.experiment], f"tags.`{tag}` = '{key}'")

    def _sweep_run(self) -> str:
        tags = {records.SWEEP_KEY: self.plan.key, records.STARTED: str(self.plan.time)}
        if found := self._find(records.SWEEP_KEY, self.plan.key):
            run_id = found[0].info.run_id
            self._log(run_id, tags)
            self.client.update_run(run_id, "RUNNING")
        else:
            started = _ms(self.plan.time)
            run = self.client.create_run(self.experiment, started, tags, self.plan.name)
            run_id = run.info.run_id
        if self.plan.trials:
            fields = "name", "settings", "outcome", "reason"
            plan = [{name: getattr(trial, name) for name in fields} for trial in self.plan.trials]
            self.store.attach(run_id, records.PLAN, json.dumps(plan, indent=1).encode())
        return run_id

    def settled(self, keys: list[str]) -> dict[str, Result]:
        """The results that the store holds for any of these trials."""
        results = {}
        for key in keys:
            for run in self._find(records.TRIAL_KEY, key)[:1]:
                result = as_result(run, {})
                if result.outcome.settled and run.info.status == STATUS[result.outcome]:
                    history = self.store.history(run.info.run_id)
                    results[key] = dataclasses.replace(result, history=history, reused=True)
        return results

    def retire(self, key: str) -> None:
        """Keep a trial's earlier runs, but never reuse or resume them."""
        for run in self._find(records.TRIAL_KEY, key):
            if run.info.status == "RUNNING":
                self._abandon(run, "replaced by a fresh run")
            self.client.delete_tag(run.info.run_id, records.TRIAL_KEY)

    def adopt(self, result: Result, config: dict[str, Any]) -> None:
        """Count an earlier run in this sweep too. Its data may have moved since."""
        self._attach_config(str(result.run_id), config)
        self._join(self.client.get_run(str(result.run_id)), result)

    def _membership(self, result: Result) -> dict[str, str]:
        joined = {records.JOINED + self.sweep_id: str(self.plan.time)} if self.plan.in_parts else {}
        name = result.name[:LONGEST_VALUE]
        member = {records.MEMBER + self.sweep_id: json.dumps(result.settings)}
        return member | joined | {PARENT: self.sweep_id, RUN_NAME: name, records.NAME: name}

    def _size(self, sweep_id: str) -> int:
        if not self.store.search([self.experiment], f"run_id = '{sweep_id}'"):  # it was deleted
            return 0
        return len(self.store.search([self.experiment], f"tags.`{records.MEMBER}{sweep_id}` != ''"))

    def _join(self, run: Run, result: Result) -> None:
        """Every sweep that has a run lists it. The largest is its parent, and names it."""
        tags, parent = self._membership(result), run.data.tags[PARENT]
        if parent != self.sweep_id and self.size(parent) > len(self.plan.trials):
            del tags[PARENT], tags[RUN_NAME], tags[records.NAME]
        elif run.info.run_name != run.data.tags.get(records.NAME):  # the user renamed it
            del tags[RUN_NAME], tags[records.NAME]
        if run.info.status == "RUNNING":  # we hold its lock, so its command is dead
            self._end_parent(run)
        self._log(run.info.run_id, tags)

    def _open_run(self, update: Update) -> OpenRun:
        tags = {records.TRIAL_KEY: update.key, records.OUTCOME: Outcome.RUNNING, **update.tags}
        params = {k: v[:LONGEST_VALUE] for k, v in records.parameters(update.config).items()}
        logged: set[tuple[str, int]] = set()
        if found := self._find(records.TRIAL_KEY, update.key):
            run, run_id = found[0], found[0].info.run_id
            self._join(run, update.result)
            self._log(run_id, tags | {records.REASON: ""})
            self.client.update_run(run_id, "RUNNING")
            for name in run.data.metrics:
                logged |= {(name, p.step) for p in self.client.get_metric_history(run_id, name)}
            params = {key: value for key, value in params.items() if key not in run.data.params}
        else:
            tags |= self._membership(update.result)
            run_id = self.client.create_run(self.experiment, _ms(update.time), tags).info.run_id
        self._log(run_id, params=[Param(*pair) for pair in params.items()])
        self._attach_config(run_id, update.config)
        return OpenRun(run_id, logged)

    def _attach_config(self, run_id: str, config: dict[str, Any]) -> None:
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        self.store.attach(run_id, records.CONFIG, text.encode())

    def apply(self, update: Update) -> str:
        """Bring a trial's run up to date, and return its id."""
        # Left out of `open` until this succeeds, so that a failure makes the next try look again.
        run = self.open.pop(update.key, None) or self._open_run(update)
        result = update.result
        finals = result.metrics if result.outcome is Outcome.FINISHED else {}
        points = [Metric(name, value, _ms(update.time), 0) for name, value in finals.items()]
        points += [
            Metric(curve, epoch[curve], _ms(epoch["time"]), number)
            for number, epoch in enumerate(result.history, 1)
            for curve in records.CURVES
        ]
        new = [point for point in points if (point.key, point.step) not in run.logged]
        if update.weights:
            self.client.log_artifact(run.run_id, str(update.weights))
        if result.outcome is Outcome.RUNNING:
            self._log(run.run_id, metrics=new)
            run.logged |= {(point.key, point.step) for point in new}
            self.open[update.key] = run
        else:
            self._end(run.run_id, result.outcome, result.reason, _ms(update.time), new)
        return run.run_id

    def _end(
        self,
        run_id: str,
        outcome: Outcome,
        reason: str,
        when: int | None = None,
        metrics: Sequence[Metric] = (),
    ) -> None:
        tags = {records.OUTCOME: outcome, records.REASON: reason[:LONGEST_VALUE]}
        self._log(run_id, tags, metrics)
        self.client.set_terminated(run_id, STATUS[outcome], when)

    def _log(
        self,
        run_id: str,
        tags: dict[str, str] | None = None,
        metrics: Sequence[Metric] = (),
        params: Sequence[Param] = (),
    ) -> None:
        """MLflow's client cuts a large batch into those that a store takes."""
        run_tags = [RunTag(key, str(value)) for key, value in (tags or {}).items()]
        self.client.log_batch(run_id, metrics, params, run_tags)

    def _abandon(self, run: Run, reason: str) -> None:
        self._end_parent(run)
        self._end(run.info.run_id, Outcome.INTERRUPTED, reason)

    def _end_parent(self, run: Run) -> None:
        if (parent := run.data.tags[PARENT]) != self.sweep_id:
            condition = f"run_id = '{parent}' AND status = 'RUNNING'"
            for sweep in self.store.search([self.experiment], condition):
                self.client.set_terminated(sweep.info.run_id, "KILLED")

    def close(self, outcome: Outcome, is_abandoned: Callable[[str], bool]) -> None:
        """End this sweep, its open runs, and any runs that a killed command left behind."""
        reason = "run the same command to carry on"
        for key, run in list(self.open.items()):
            self._end(run.run_id, Outcome.INTERRUPTED, reason)
            del self.open[key]
        running = f"status = 'RUNNING' AND tags.`{records.TRIAL_KEY}` != ''"
        for other in self.store.search([self.experiment], running):
            # It may have ended, and been unlocked, since the search.
            if is_abandoned(other.data.tags[records.TRIAL_KEY]):
                other = self.client.get_run(other.info.run_id)
                if other.info.status == "RUNNING":
                    self._abandon(other, reason)
        self.client.set_terminated(self.sweep_id, STATUS[outcome])
