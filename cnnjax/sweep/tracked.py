"""A trial's progress goes to disk first and to MLflow after, so a fault in between loses nothing.

A trial is locked from the moment it is claimed until MLflow holds its outcome.
"""

import contextlib
import dataclasses
import functools
import importlib.metadata
import json
import platform
import time
from collections.abc import Callable

import jax

from cnnjax.config import TrackingConfig
from cnnjax.errors import CnnjaxError
from cnnjax.files import digest
from cnnjax.sweep.hosts import Claim
from cnnjax.sweep.journal import Journal
from cnnjax.sweep.trials import Trial, code_hash
from cnnjax.sweep.workspace import Halt, Workspace
from cnnjax.tracking import connection, latest, records
from cnnjax.tracking.connection import Connection
from cnnjax.tracking.database import Database, ask_database, follow_move
from cnnjax.tracking.entries import Entry, SweepPlan, Update
from cnnjax.tracking.location import Location
from cnnjax.tracking.locks import is_abandoned
from cnnjax.tracking.records import Conclusion, Outcome, Result
from cnnjax.tracking.tracker import Tracker
from cnnjax.training.learner import Learner

INTERRUPTED_SECONDS = 10
UPDATE_SECONDS = 2
"""Quicker epochs reach MLflow several at a time."""
WORTH_SAVING_SECONDS = 1
"""A kill may lose this much of a trial's training."""
MOST_UNDELIVERED_BYTES = 1 << 30
"""Past this much in finished models, training waits for MLflow."""


class TrackedJournal(Journal):
    def __init__(self, config: TrackingConfig, location: Location, plan: SweepPlan) -> None:
        super().__init__()
        self.location, self.experiment = location, config.experiment_name
        self.workspace = Workspace(location, self.experiment, config.retry_seconds, self.stopping)
        owner, folder = self.workspace.owner, self.workspace.folder
        self.plan = dataclasses.replace(
            plan, key=digest([plan.key, plan.fresh, owner]), owner=owner
        )
        attempt = latest.Attempt(location.portable_name, self.experiment, self.plan.key)
        latest.record(location.root, attempt)
        follow_move(location)
        answered = folder / "answered"

        def connect() -> Connection:
            writer = connection.connect(location)
            writer("open", location, self.experiment, self.plan, folder / "sweep.lock")
            with contextlib.suppress(OSError):
                answered.touch()
            return writer

        self.tracker = Tracker(connect, config.retry_seconds, answered.exists())
        self.undelivered: dict[str, int] = {}
        self.next_update: dict[str, float] = {}
        self.listed: list[Result] = []
        self.sweep_ids: set[str] = set()
        # A finished command that is typed again changes nothing, and so needs no MLflow.
        self.repeated = None if plan.in_parts else ask_database(location, self._repeated)
        if not self.repeated:
            self.tracker.submit(lambda writer: None)  # it starts while the trials compile

    def _repeated(self, store: Database) -> str | None:
        """This sweep's id, if it has finished and the store has begun no other since."""
        with contextlib.suppress(CnnjaxError):
            last = (sweeps := store.sweeps())[0]
            self.sweep_ids = {sweep.run_id for sweep in sweeps}
            run, own = store.entry(last.run_id), store.experiments().get(self.experiment)
            is_ours = (last.tags[records.SWEEP_KEY], last.experiment_id) == (self.plan.key, own)
            if is_ours and run and run.status == "FINISHED" and store.is_idle():
                self.listed = store.planned(last.run_id)
                return last.run_id
        return None

    def check(self) -> None:
        if self.tracker.failure:
            raise Halt from self.tracker.failure
        super().check()

    def _wait_for(self, task: Callable[[Connection], list]) -> list:
        try:
            return self.tracker.call(task)
        except CnnjaxError as error:
            raise Halt from error

    def _look_up(self, keys: list[str]) -> None:
        """Training waits for MLflow only where the store is not a file."""
        found = ask_database(self.location, lambda store: store.settled(self.experiment, keys))
        if found is None and not self.location.is_new:
            found = self._wait_for(lambda writer: writer("store.settled", self.experiment, keys))
        for run, result in sorted(found or (), key=lambda pair: not self.plan.owns(pair[0])):
            if self.plan.accepts(run):
                self.stored.setdefault(run.tags[records.TRIAL_KEY], (run, result))

    def expect(self, trials: list[Trial], planned: list[Result]) -> None:
        if planned != self.listed[: len(planned)]:
            self.listed = planned
            self.tracker.submit(lambda writer: writer("list_trials", planned))
        if keys := [trial.key for trial in trials if trial.key not in self.workspace.locks]:
            self._look_up(keys)

    def reserve(self, trials: list[Trial]) -> None:
        for trial in sorted(trials, key=lambda trial: trial.key):
            self.workspace.lock(trial.key, trial.request.name, self.check)

    def claim(self, trial: Trial) -> Claim:
        key, request = trial.key, trial.request
        if key not in self.stored:
            self.reserve([trial])
            claimed_before = self.workspace.claim(key, self.plan.fresh)
            if saved := self.workspace.checkpoint(key):
                return saved
            if claimed_before:  # another command may have finished it since the first look
                self._look_up([key])
        if key not in self.stored:
            return None
        result = self.stored[key][1]
        return dataclasses.replace(
            result, name=request.name, settings=request.settings, reused=True
        )

    def _publish(self, trial: Trial, result: Result, files: dict[str, bytes]) -> None:
        own = {"cnnjax.data": trial.data.fingerprint, "device.ids": self.placed[trial.key]}
        tags = environment() | own | {records.METRIC: result.metric}
        plain = dataclasses.replace(result, read_file=None)
        update = Update(trial.key, plain, trial.logged_config, tags, files)
        self.undelivered[trial.key] = sum(map(len, files.values()))
        self.tracker.submit(
            lambda writer: self.run_ids.update({trial.key: writer("apply", update)})
        )

    def advance(self, trial: Trial, learner: Learner) -> None:
        if sum(epoch["seconds"] for epoch in learner.progress.history) >= WORTH_SAVING_SECONDS:
            self.workspace.save_if_cheap(trial.key, learner)
        if time.monotonic() >= self.next_update.get(trial.key, 0):
            self._publish_progress(trial, learner)

    def _publish_progress(self, trial: Trial, learner: Learner) -> None:
        self.next_update[trial.key] = time.monotonic() + UPDATE_SECONDS
        history = list(learner.progress.history)
        self._publish(trial, trial.result(Outcome.RUNNING, history=history), {})

    def pause(self, trial: Trial, learner: Learner) -> None:
        if learner.epochs:
            self.workspace.save(trial.key, learner)
            self._publish_progress(trial, learner)

    def _is_listed(self, trial: Trial, run: Entry) -> bool:
        """Whether the store already has this run in this sweep, just as it would be put there."""
        settings = run.tags.get(f"{records.MEMBER}{self.repeated}")
        if settings != json.dumps(trial.request.settings) or trial.key in self.workspace.locks:
            return False
        if run.tags.get(records.PARENT) not in self.sweep_ids:
            return False
        with contextlib.suppress(CnnjaxError):
            return (
                ask_database(self.location, lambda s: s.config(run.run_id)) == trial.logged_config
            )
        return False

    def conclude(self, trial: Trial, result: Result, learner: Learner | None = None) -> None:
        key, files = trial.key, {}
        if result.reused:
            run, plain = self.stored[key][0], dataclasses.replace(result, read_file=None)
            if self._is_listed(trial, run):
                return
            self.tracker.submit(lambda writer: writer("adopt", run, plain, trial.logged_config))
        else:
            if answers := result.read_file and result.read_file(records.VALIDATION):
                files[records.VALIDATION] = answers
            if learner and result.outcome is Outcome.FINISHED:
                self.workspace.save(key, learner)
                files[records.WEIGHTS] = self.workspace.model_file(key, learner)
            self._publish(trial, result, files)

        def once_delivered(_: object) -> None:
            if result.outcome.settled:
                self.workspace.clear(key)
            self.workspace.unlock(key)
            self.undelivered[key] = 0

        self.tracker.submit(once_delivered)
        if sum(list(self.undelivered.values())) > MOST_UNDELIVERED_BYTES:
            self._wait_for(lambda writer: [])

    def standing_conclusion(self) -> Conclusion | None:
        if not self.repeated or self.tracker.started:
            return None

        def read(store: Database) -> Conclusion:
            sweep = store.sweep(self.repeated)
            best = store.best_of(sweep)
            return Conclusion(
                best.settings if best else None, brief=sweep.tags.get(records.BRIEF, "")
            )

        return ask_database(self.location, read)

    def conclusion_of_parts(self, most: int) -> Conclusion | None:
        """Only from a file: a server would have to send every trial's answers for each part."""
        from cnnjax.statistics.stored import stored_findings

        def read(store: Database) -> Conclusion | None:
            sweep = store.sweep_by_key(self.experiment, self.plan.key)
            if sweep and 0 < len(store.members(sweep)) <= most:
                return stored_findings(store, sweep)[0].conclusion
            return None

        # An empty one takes back an answer that knew nothing of this part.
        return ask_database(self.location, read) or Conclusion()

    def close(self, outcome: Outcome, conclude: Callable[[], Conclusion | None]) -> None:
        workspace, tracker = self.workspace, self.tracker
        abandoned = functools.partial(is_abandoned, workspace.folder.parent)
        hurry = INTERRUPTED_SECONDS if outcome is Outcome.INTERRUPTED else None
        try:
            if tracker.started and not hurry:
                self._deliver(lambda writer: None)
            try:
                if (conclusion := conclude()) and tracker.started:
                    tracker.submit(lambda writer: writer("conclude", conclusion))
            finally:
                if tracker.started:
                    self._deliver(lambda w: w("close", outcome, abandoned), hurry)
        finally:
            tracker.stop()
            for key in list(workspace.locks):
                workspace.unlock(key)

    def _deliver(self, task: Callable[[Connection], None], hurry: float | None = None) -> None:
        try:
            self.tracker.call(task, hurry)
        except (CnnjaxError, TimeoutError) as error:
            folder = self.workspace.folder
            kept = f"\nThe work is kept in {folder}; the same command delivers it."
            if not hurry:
                is_kept = self.workspace.next_save and folder.exists()
                raise latest.Unfinished(f"{error}{kept if is_kept else ''}") from None


@functools.cache
def environment() -> dict[str, str]:
    tags = {
        f"version.{package}": importlib.metadata.version(package)
        for package in ("cnnjax", "jax", "jaxlib", "optax", "numpy")
    }
    return tags | {
        "version.python": platform.python_version(),
        "cnnjax.code": code_hash(),
        "device": jax.local_devices()[0].device_kind,
        "mlflow.source.name": "cnnjax train",
    }
