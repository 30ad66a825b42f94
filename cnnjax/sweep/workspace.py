"""The folder of unfinished work: a lock and a checkpoint for each trial."""

import itertools
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from cnnjax.errors import CnnjaxError
from cnnjax.files import write_atomically
from cnnjax.inference import checkpoint
from cnnjax.tracking.records import WEIGHTS
from cnnjax.training.learner import Learner

log = logging.getLogger(__name__)
CHECKPOINT = "checkpoint.safetensors"
CHECKPOINT_SHARE = 0.05
"""Checkpoints are skipped where they would take more than this share of the time."""


class Halt(Exception):
    """Stops every trial of the sweep: `__cause__` is the reason, or None after a signal."""


class Workspace:
    def __init__(self, folder: Path, patience: float, stopping: threading.Event) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.patience, self.stopping = folder, patience, stopping
        self.locks: dict[str, FileLock] = {}
        self.next_save: dict[str, float] = {}
        self.warned_of_disk = False

    def lock(self, key: str, name: str, check: Callable[[], None]) -> None:
        """Wait until no other command has the trial. `check` raises to give up."""
        if key in self.locks:
            return
        self._insist(lambda: (self.folder / key).mkdir(exist_ok=True))
        lock = FileLock(self.folder / key / "lock", thread_local=False)
        for attempt in itertools.count():
            try:
                lock.acquire(timeout=0.5)
                break
            except Timeout:
                check()
                if attempt == 4:
                    log.info("%s: waiting for the command that is training it", name)
        self.locks[key] = lock

    def unlock(self, key: str) -> None:
        if lock := self.locks.pop(key, None):
            lock.release()

    def was_claimed(self, key: str) -> bool:
        """By any command, at any time."""
        return (self.folder / key / "claimed").exists()

    def mark_claimed(self, key: str) -> None:
        self._insist((self.folder / key / "claimed").touch)

    def is_abandoned(self, key: str) -> bool:
        """Whether the trial was claimed here, and no command holds it now."""
        if not self.was_claimed(key):
            return False
        try:
            with FileLock(self.folder / key / "lock", blocking=False):
                return True
        except Timeout:
            return False

    def checkpoint(self, key: str) -> bytes | None:
        path = self.folder / key / CHECKPOINT
        if not path.exists():
            return None
        content = path.read_bytes()
        try:
            checkpoint.decode(content, path)
        except CnnjaxError as error:
            log.warning("%s. That trial starts again.", error)
            return None
        return content

    def save_if_cheap(self, key: str, learner: Learner) -> None:
        if time.monotonic() >= self.next_save.get(key, 0):
            try:
                self._write(key, learner)
            except OSError as error:
                self._warn_of_disk(error)

    def save(self, key: str, learner: Learner) -> None:
        self._insist(lambda: self._write(key, learner))

    def save_model(self, key: str, learner: Learner) -> Path:
        path = self.folder / key / WEIGHTS
        self._insist(lambda: learner.model().save(path))
        return path

    def clear(self, key: str) -> None:
        for name in CHECKPOINT, WEIGHTS:
            (self.folder / key / name).unlink(missing_ok=True)

    def _write(self, key: str, learner: Learner) -> None:
        started = time.monotonic()
        write_atomically(self.folder / key / CHECKPOINT, learner.snapshot())
        self.next_save[key] = started + (time.monotonic() - started) / CHECKPOINT_SHARE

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
