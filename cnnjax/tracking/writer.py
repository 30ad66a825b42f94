"""Write one sweep to MLflow. Every write first looks at what is there, so any can be repeated."""

import functools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from cnnjax.errors import CnnjaxError
from cnnjax.tracking import records
from cnnjax.tracking.entries import Entry, SweepPlan, Update
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import PARENT, STATUS, Conclusion, Outcome, Result
from cnnjax.tracking.store import LONGEST_VALUE, STORE_ERRORS, Store

# isort: split
# The store has configured MLflow by now.
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

RUN_NAME = "mlflow.runName"


def is_transient(error: BaseException) -> bool:
    """A server that is down, a busy database or a full disk, as opposed to a refusal."""
    if isinstance(error, MlflowException):
        return error.get_http_status_code() >= 429 or "disk is full" in str(error)
    return isinstance(error, STORE_ERRORS) and "not a database" not in str(error)


def _ms(seconds: float) -> int:
    return round(1000 * seconds)


def _params(config: dict[str, Any]) -> dict[str, str]:
    """A character that MLflow forbids in a key, as a layer's name may have, becomes its number."""

    def allowed(key: str) -> str:
        return re.sub(r"[^\w.\- ]", lambda m: f"_{ord(m[0]):x}_", key)[: records.LONGEST_NAME]

    return {allowed(k): v[:LONGEST_VALUE] for k, v in records.parameters(config).items()}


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
        self.run_ids: dict[str, str] = {}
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
        artifacts = None if location.is_server else (location.folder / records.ARTIFACTS).as_uri()
        # Without this tag the dashboard opens on its view for language models.
        tags = {records.EXPERIMENT_KIND: "custom_model_development"}
        return self.client.create_experiment(name, artifacts, tags)

    def _find(self, tag: str, key: str) -> list[Entry]:
        return self.store.find([self.experiment], tag, [key])

    def _sweep_run(self) -> str:
        plan = self.plan
        tags = {records.SWEEP_KEY: plan.key, records.STARTED: str(plan.time)}
        tags |= {records.COMMAND: plan.command[:LONGEST_VALUE]} if plan.command else {}
        if found := self._find(records.SWEEP_KEY, plan.key):
            self._log(found[0].run_id, tags)
            self.client.update_run(found[0].run_id, "RUNNING")
            return found[0].run_id
        name, tags = plan.name[: records.LONGEST_NAME], tags | plan.tags
        return self.client.create_run(self.experiment, _ms(plan.time), tags, name).info.run_id

    def list_trials(self, trials: list[Result]) -> None:
        fields = "name", "settings", "outcome", "reason"
        plan = [{name: getattr(trial, name) for name in fields} for trial in trials]
        self.store.attach(self.sweep_id, records.PLAN, json.dumps(plan, indent=1).encode())

    def adopt(self, run: Entry, result: Result, config: dict[str, Any]) -> None:
        """Count an earlier run in this sweep too. Its data may have moved since."""
        if self.plan.owns(run):
            self._attach_config(run.run_id, config)
        self._join(self.store.entry(run.run_id) or run, result)

    def _membership(self, result: Result) -> dict[str, str]:
        joined = {records.JOINED + self.sweep_id: str(self.plan.time)} if self.plan.in_parts else {}
        return {records.MEMBER + self.sweep_id: json.dumps(result.settings)} | joined

    def _naming(self, result: Result) -> dict[str, str]:
        name = result.name[: records.LONGEST_NAME]
        return {RUN_NAME: name, records.NAME: name}

    def _size(self, sweep_id: str) -> int:
        if not self.store.search([self.experiment], f"run_id = '{sweep_id}'"):  # it was deleted
            return 0
        return len(self.store.find([self.experiment], records.MEMBER + sweep_id))

    def _join(self, run: Entry, result: Result) -> None:
        """Every sweep that has a run lists it. Its folder's largest is its parent, and names it."""
        tags, parent = self._membership(result), run.tags[PARENT]
        if self.plan.owns(run) and (parent == self.sweep_id or self.size(parent) <= self.plan.size):
            is_renamed = run.name != run.tags.get(records.NAME)  # by the user
            tags |= {PARENT: self.sweep_id} | ({} if is_renamed else self._naming(result))
        if run.status == "RUNNING":  # we hold its lock, so its command is dead
            self._end_parent(run)
        self._log(run.run_id, tags)

    def _unfinished(self, key: str) -> Entry | None:
        """This folder's run of a trial, if it may go on. Its others are kept, but never reused."""
        going_on = None
        for run in filter(self.plan.owns, self._find(records.TRIAL_KEY, key)):
            is_open = not run.is_settled or run.run_id == self.run_ids.get(key)
            if is_open and self.plan.accepts(run) and not going_on:
                going_on = run
                continue
            if run.status == "RUNNING":
                self._abandon(run, "replaced by a fresh run")
            self.client.delete_tag(run.run_id, records.TRIAL_KEY)
        return going_on

    def _open_run(self, update: Update) -> OpenRun:
        marks = {records.OWNER: self.plan.owner, records.FRESH: self.plan.fresh}
        tags = {records.TRIAL_KEY: update.key, records.OUTCOME: Outcome.RUNNING, **update.tags}
        tags |= {tag: mark for tag, mark in marks.items() if mark}
        params = _params(update.config)
        logged: set[tuple[str, int]] = set()
        if run := self._unfinished(update.key):
            run_id = run.run_id
            self._join(run, update.result)
            self._log(run_id, tags | {records.REASON: ""})
            self.client.update_run(run_id, "RUNNING")
            logged = {(n, step) for n in run.metrics for step, _ in self.store.points(run_id, n)}
            fixed = self.client.get_run(run_id).data.params
            params = {key: value for key, value in params.items() if key not in fixed}
        else:
            tags |= self._membership(update.result) | self._naming(update.result)
            tags[PARENT] = self.sweep_id
            run_id = self.client.create_run(self.experiment, _ms(update.time), tags).info.run_id
        self.run_ids[update.key] = run_id
        self._attach_config(run_id, update.config, [Param(*pair) for pair in params.items()])
        return OpenRun(run_id, logged)

    def _attach_config(
        self, run_id: str, config: dict[str, Any], params: Sequence[Param] = ()
    ) -> None:
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        self._attach(run_id, {records.CONFIG: text.encode()})
        self._log(run_id, {records.HOME: str(self.store.location.folder)}, params=params)

    def _attach(self, run_id: str, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            self.store.attach(run_id, name, content)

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
            if curve in epoch
        ]
        new = [point for point in points if (point.key, point.step) not in run.logged]
        self._attach(run.run_id, update.files)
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

    def _abandon(self, run: Entry, reason: str) -> None:
        self._end_parent(run)
        self._end(run.run_id, Outcome.INTERRUPTED, reason)

    def _end_parent(self, run: Entry) -> None:
        if (parent := run.tags[PARENT]) != self.sweep_id:
            condition = f"run_id = '{parent}' AND status = 'RUNNING'"
            for sweep in self.store.search([self.experiment], condition):
                self.client.set_terminated(sweep.run_id, "KILLED")

    def conclude(self, conclusion: Conclusion) -> None:
        self.store.conclude(self.sweep_id, conclusion)

    def close(self, outcome: Outcome, is_abandoned: Callable[[str], bool]) -> None:
        """End this sweep, its open runs, and any runs that a killed command left behind."""
        reason = "run the same command to carry on"
        for key, run in list(self.open.items()):
            self._end(run.run_id, Outcome.INTERRUPTED, reason)
            del self.open[key]
        running = f"status = 'RUNNING' AND tags.`{records.TRIAL_KEY}` != ''"
        for other in filter(self.plan.owns, self.store.search([self.experiment], running)):
            # It may have ended, and been unlocked, since the search.
            if is_abandoned(other.tags[records.TRIAL_KEY]):
                now = self.store.entry(other.run_id)
                if now and now.status == "RUNNING":
                    self._abandon(now, reason)
        self.client.set_terminated(self.sweep_id, STATUS[outcome])
