"""A trial's progress goes to disk first and to MLflow after, so a fault in between loses nothing.

A trial is locked from the moment it is claimed until MLflow holds its outcome.
"""

import dataclasses
import functools
import importlib.metadata
import itertools
import logging
import platform
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import jax
from filelock import FileLock, Timeout

from cnnjax.config import Config
from cnnjax.errors import CnnjaxError
from cnnjax.files import digest, write_atomically
from cnnjax.sweep.hosts import Claim
from cnnjax.sweep.trials import Trial, code_hash
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import WEIGHTS, Outcome, Result, SweepPlan, Update
from cnnjax.tracking.tracker import Tracker
from cnnjax.training import checkpoint
from cnnjax.training.learner import Learner
from cnnjax.training.model import Model

if TYPE_CHECKING:
    from cnnjax.tracking.writer import Writer

log = logging.getLogger(__name__)
CHECKPOINT = "checkpoint.safetensors"
CHECKPOINT_SHARE = 0.05
"""Checkpoints are skipped where they would take more than this share of the time."""
INTERRUPTED_SECONDS = 10


class Halt(Exception):
    """Stops every trial of the sweep: `__cause__` is the reason, or None after a signal."""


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
        self.patience = tracking.retry_seconds
        self.folder = location.folder / ".cnnjax" / digest([str(location), tracking.experiment])
        self.folder.mkdir(parents=True, exist_ok=True)
        self.locks: dict[str, FileLock] = {}
        self.next_save: dict[str, float] = {}
        self.warned_of_disk = False

        answered = self.folder / "answered"

        def connect() -> "Writer":
            from cnnjax.tracking.writer import Writer

            writer = Writer(location, tracking.experiment, plan, self.folder / "sweep.lock")
            answered.touch()
            return writer

        # A new store holds nothing, so training need not wait the seconds that creating it takes.
        nothing_stored = location.is_new
        self.tracker = Tracker(location, connect, self.patience, answered.exists())
        keys = [] if nothing_stored or config.fresh else [trial.key for trial in trials]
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
            self._lock(trial)

    def claim(self, trial: Trial) -> Claim:
        with self.lookup_lock:
            settled = self.lookup().get(trial.key)
        folder = self.folder / trial.key
        if not settled:
            self._lock(trial)
            claimed = folder / "claimed"
            if trial.key in self.fresh:
                self.fresh.remove(trial.key)
                self._remove_files(trial)
                self.tracker.submit(lambda writer: writer.retire(trial.key))
            elif claimed.exists() and not (folder / CHECKPOINT).exists():
                # Another command may have finished it since the first look.
                settled = self._settled([trial.key]).get(trial.key)
            self._insist(claimed.touch)
        if settled:
            request = trial.request
            return dataclasses.replace(settled, name=request.name, settings=request.settings)
        return self._checkpoint(folder / CHECKPOINT)

    def _checkpoint(self, path: Path) -> bytes | None:
        if not path.exists():
            return None
        content = path.read_bytes()
        try:
            checkpoint.decode(content, path)
        except CnnjaxError as error:
            log.warning("%s. That trial starts again.", error)
            return None
        return content

    def _lock(self, trial: Trial) -> None:
        if trial.key in self.locks:
            return
        lock = FileLock(self.folder / trial.key / "lock", thread_local=False)
        self._insist(lambda: (self.folder / trial.key).mkdir(exist_ok=True))
        for attempt in itertools.count():
            try:
                lock.acquire(timeout=0.5)
                break
            except Timeout:
                self.check()
                if attempt == 4:
                    log.info("%s: waiting for the command that is training it", trial.request.name)
        self.locks[trial.key] = lock

    def _insist(self, write: Callable[[], object]) -> None:
        """Hold on to the work while the user has time to clear a full disk."""
        deadline = time.monotonic() + self.patience
        while True:
            try:
                write()
                return
            except OSError as error:
                self._warn_of_disk(error)
                if time.monotonic() > deadline or self.stopping.wait(0.5):
                    advice = "Finished trials are safe; the same command carries on from there."
                    raise Halt from CnnjaxError(f"cannot write to {self.folder}: {error}. {advice}")

    def _warn_of_disk(self, error: OSError) -> None:
        if not self.warned_of_disk:
            self.warned_of_disk = True
            log.warning("Cannot write to %s (%s). Trying again.", self.folder, error.strerror)

    def _save(self, trial: Trial, learner: Learner) -> None:
        started = time.monotonic()
        write_atomically(self.folder / trial.key / CHECKPOINT, learner.snapshot())
        self.next_save[trial.key] = started + (time.monotonic() - started) / CHECKPOINT_SHARE

    def _remove_files(self, trial: Trial) -> None:
        for name in CHECKPOINT, WEIGHTS:
            (self.folder / trial.key / name).unlink(missing_ok=True)

    def _publish(self, trial: Trial, result: Result, weights: Path | None = None) -> None:
        own = {"cnnjax.data": trial.data.fingerprint, "device.ids": self.placed[trial.key]}
        tags = environment() | own
        update = Update(trial.key, result, trial.logged_config, tags, weights)
        self.tracker.submit(lambda writer: self.run_ids.update({trial.key: writer.apply(update)}))

    def _release(self, trial: Trial, remove_files: bool) -> None:
        """Once MLflow has everything published so far."""
        lock = self.locks.get(trial.key)

        def release(_: object) -> None:
            if remove_files:
                self._remove_files(trial)
            if lock:
                lock.release()

        self.tracker.submit(release)

    def advance(self, trial: Trial, learner: Learner) -> None:
        history = list(learner.progress.history)
        if history and time.monotonic() >= self.next_save.get(trial.key, 0):
            try:
                self._save(trial, learner)
            except OSError as error:
                self._warn_of_disk(error)
        self._publish(trial, trial.result(Outcome.RUNNING, history=history))

    def pause(self, trial: Trial, learner: Learner) -> None:
        if learner.progress.history:
            self._insist(lambda: self._save(trial, learner))

    def conclude(self, trial: Trial, result: Result, learner: Learner | None = None) -> None:
        weights = self.folder / trial.key / WEIGHTS
        if result.reused:
            self.tracker.submit(lambda writer: writer.adopt(result, trial.logged_config))
        elif learner and result.outcome is Outcome.FINISHED:
            self._insist(lambda: self._save(trial, learner))
            self._insist(lambda: learner.model().save(weights))
            self._publish(trial, result, weights)
        else:
            self._publish(trial, result)
        self._release(trial, remove_files=result.outcome.settled)

    def _abandoned(self, key: str) -> bool:
        """Whether a trial was claimed from this folder by a command that has since died."""
        if not (self.folder / key / "claimed").exists():
            return False
        try:
            with FileLock(self.folder / key / "lock", blocking=False):
                return True
        except Timeout:
            return False

    def close(self, outcome: Outcome) -> None:
        hurry = INTERRUPTED_SECONDS if outcome is Outcome.INTERRUPTED else None
        try:
            self.tracker.call(lambda writer: writer.close(outcome, self._abandoned), hurry)
        except (CnnjaxError, TimeoutError) as error:
            if not hurry:
                kept = f"\nWhat was trained is kept in {self.folder}; the same command delivers it."
                raise CnnjaxError(f"{error}{kept if self.next_save else ''}") from None
        finally:
            self.tracker.stop()
            for lock in self.locks.values():
                lock.release()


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
