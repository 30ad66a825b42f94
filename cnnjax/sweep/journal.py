"""A trial's progress goes to disk first and to MLflow after, so a fault in between loses nothing.

A trial is locked from the moment it is claimed until MLflow holds its outcome.
"""

import dataclasses
import functools
import importlib.metadata
import platform
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import jax

from cnnjax.config import Config
from cnnjax.errors import CnnjaxError
from cnnjax.files import digest
from cnnjax.inference.model import Model
from cnnjax.sweep.hosts import Claim
from cnnjax.sweep.trials import Trial, code_hash
from cnnjax.sweep.workspace import Halt, Workspace
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import Outcome, Result, SweepPlan, Update
from cnnjax.tracking.shortcuts import maybe_stored
from cnnjax.tracking.tracker import Tracker
from cnnjax.training.learner import Learner

if TYPE_CHECKING:
    from cnnjax.tracking.writer import Writer

INTERRUPTED_SECONDS = 10


class Journal:
    """The untracked journal, which keeps everything in memory."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self.paused: dict[str, bytes] = {}
        self.models: dict[str, Model] = {}
        self.run_ids: dict[str, str] = {}
        self.placed: dict[str, str] = {}

    def check(self) -> None:
        if self.stopping.is_set():
            raise Halt

    def reserve(self, trials: list[Trial]) -> None:
        """Before trials that will pause and go on: no other command may take one in between."""

    def claim(self, trial: Trial) -> Claim:
        return self.paused.pop(trial.key, None)

    def advance(self, trial: Trial, learner: Learner) -> None:
        """After each epoch."""

    def pause(self, trial: Trial, learner: Learner) -> None:
        self.paused[trial.key] = learner.snapshot()

    def conclude(self, trial: Trial, result: Result, learner: Learner | None = None) -> None:
        if learner and result.outcome is Outcome.FINISHED:
            self.models[trial.key] = learner.model()

    def close(self, outcome: Outcome) -> None:
        """After the last trial, or a fault."""


class TrackedJournal(Journal):
    def __init__(
        self, config: Config, location: Location, plan: SweepPlan, trials: list[Trial]
    ) -> None:
        super().__init__()
        tracking = config.tracking
        self.fresh = {trial.key for trial in trials} if config.fresh else set()
        folder = location.folder / ".cnnjax" / digest([str(location), tracking.experiment])
        self.workspace = Workspace(folder, tracking.retry_seconds, self.stopping)
        answered = folder / "answered"

        def connect() -> "Writer":
            from cnnjax.tracking.writer import Writer

            writer = Writer(location, tracking.experiment, plan, folder / "sweep.lock")
            answered.touch()
            return writer

        # Training waits for MLflow only to look up a trial that the store may hold.
        keys = [] if config.fresh else maybe_stored(location, [trial.key for trial in trials])
        self.tracker = Tracker(location, connect, tracking.retry_seconds, answered.exists())
        self.lookup = functools.cache(lambda: self._settled(keys) if keys else {})
        self.lookup_lock = threading.Lock()

    def check(self) -> None:
        if self.tracker.failure:
            raise Halt from self.tracker.failure
        super().check()

    def _settled(self, keys: list[str]) -> dict[str, Result]:
        try:
            return self.tracker.call(lambda writer: writer.settled(keys))
        except CnnjaxError as error:
            raise Halt from error

    def reserve(self, trials: list[Trial]) -> None:
        for trial in sorted(trials, key=lambda trial: trial.key):
            self.workspace.lock(trial.key, trial.request.name, self.check)

    def claim(self, trial: Trial) -> Claim:
        key, request = trial.key, trial.request
        with self.lookup_lock:
            settled = self.lookup().get(key)
        if not settled:
            self.reserve([trial])
            claimed_before = self.workspace.was_claimed(key)
            self.workspace.mark_claimed(key)
            if key in self.fresh:
                self.fresh.remove(key)
                self.workspace.clear(key)
                self.tracker.submit(lambda writer: writer.retire(key))
            elif checkpoint := self.workspace.checkpoint(key):
                return checkpoint
            elif claimed_before:  # another command may have finished it since the first look
                settled = self._settled([key]).get(key)
        return settled and dataclasses.replace(
            settled, name=request.name, settings=request.settings
        )

    def _publish(self, trial: Trial, result: Result, weights: Path | None = None) -> None:
        own = {"cnnjax.data": trial.data.fingerprint, "device.ids": self.placed[trial.key]}
        tags = environment() | own
        update = Update(trial.key, result, trial.logged_config, tags, weights)
        self.tracker.submit(lambda writer: self.run_ids.update({trial.key: writer.apply(update)}))

    def advance(self, trial: Trial, learner: Learner) -> None:
        if learner.epochs:
            self.workspace.save_if_cheap(trial.key, learner)
        self._publish(trial, trial.result(Outcome.RUNNING, history=list(learner.progress.history)))

    def pause(self, trial: Trial, learner: Learner) -> None:
        if learner.epochs:
            self.workspace.save(trial.key, learner)

    def conclude(self, trial: Trial, result: Result, learner: Learner | None = None) -> None:
        if result.reused:
            self.tracker.submit(lambda writer: writer.adopt(result, trial.logged_config))
        elif learner and result.outcome is Outcome.FINISHED:
            self.workspace.save(trial.key, learner)
            self._publish(trial, result, self.workspace.save_model(trial.key, learner))
        else:
            self._publish(trial, result)

        def once_delivered(_: object) -> None:
            if result.outcome.settled:
                self.workspace.clear(trial.key)
            self.workspace.unlock(trial.key)

        self.tracker.submit(once_delivered)

    def close(self, outcome: Outcome) -> None:
        workspace = self.workspace
        hurry = INTERRUPTED_SECONDS if outcome is Outcome.INTERRUPTED else None
        try:
            self.tracker.call(lambda writer: writer.close(outcome, workspace.is_abandoned), hurry)
        except (CnnjaxError, TimeoutError) as error:
            if not hurry:
                kept = f"\nThe work is kept in {workspace.folder}; the same command delivers it."
                raise CnnjaxError(f"{error}{kept if workspace.next_save else ''}") from None
        finally:
            self.tracker.stop()
            for key in list(workspace.locks):
                workspace.unlock(key)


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
