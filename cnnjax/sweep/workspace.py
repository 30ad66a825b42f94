"""The folder of unfinished work: a lock and a checkpoint for each trial.

It may be moved with its project, or deleted, at any moment.
"""

import contextlib
import itertools
import logging
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from cnnjax.errors import CnnjaxError
from cnnjax.files import WORK, digest, write_atomically
from cnnjax.inference import checkpoint
from cnnjax.tracking.latest import Unfinished
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import WEIGHTS
from cnnjax.training.learner import Learner

log = logging.getLogger(__name__)
T = TypeVar("T")
CHECKPOINT = "checkpoint.safetensors"
CHECKPOINT_SHARE = 0.05
"""Checkpoints are skipped where they would take more than this share of the time."""


class Halt(Exception):
    """Stops every trial of the sweep: `__cause__` is the reason, or None after a signal."""


def token(file: Path) -> str:
    """A random word, the same for as long as the file lasts."""
    with FileLock(file.parent / "tokens.lock"):
        if not file.exists():
            write_atomically(file, uuid.uuid4().hex.encode())
        return file.read_text()


class Workspace:
    def __init__(
        self, location: Location, experiment: str, patience: float, stopping: threading.Event
    ) -> None:
        store = location.database.name if location.database else str(location)
        self.folder = location.folder / WORK / digest([store, experiment])
        self.folder.mkdir(parents=True, exist_ok=True)
        # Locks guard a database beside them. They cannot guard a server from other folders, nor
        # from a copy of this one, which has the same token but another inode.
        self.owner = ""
        if not location.database:
            self.owner = digest([token(self.folder / "owner"), self.folder.stat().st_ino])
        self.patience, self.stopping = patience, stopping
        self.locks: dict[str, FileLock] = {}
        self.next_save: dict[str, float] = {}
        self.warned_of_disk = False

    def lock(self, key: str, name: str, check: Callable[[], None]) -> None:
        """Wait until no other command has the trial. `check` raises to give up."""
        if key in self.locks:
            return
        self._insist(lambda: (self.folder / key).mkdir(parents=True, exist_ok=True))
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

    def claim(self, key: str, fresh: str) -> bool:
        """Whether any command had the trial before. A fresh one keeps only its own progress."""
        mark = self.folder / key / "claimed"
        earlier = None
        with contextlib.suppress(FileNotFoundError):
            earlier = mark.read_text()
        if fresh and earlier != fresh:
            self.clear(key)
        if earlier is None or fresh:
            self._insist(lambda: write_atomically(mark, fresh.encode()))
        return earlier is not None

    def checkpoint(self, key: str) -> bytes | None:
        path = self.folder / key / CHECKPOINT
        try:
            checkpoint.decode(content := path.read_bytes(), path)
        except FileNotFoundError:
            return None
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

    def model_file(self, key: str, learner: Learner) -> bytes:
        """Its content, which outlasts this folder."""
        path = self.folder / key / WEIGHTS

        def content() -> bytes:
            learner.model().save(path)
            return path.read_bytes()

        try:
            return self._insist(content)
        finally:
            path.unlink(missing_ok=True)

    def clear(self, key: str) -> None:
        (self.folder / key / CHECKPOINT).unlink(missing_ok=True)

    def _write(self, key: str, learner: Learner) -> None:
        started = time.monotonic()
        write_atomically(self.folder / key / CHECKPOINT, learner.snapshot())
        self.next_save[key] = started + (time.monotonic() - started) / CHECKPOINT_SHARE

    def _insist(self, write: Callable[[], T]) -> T:
        """Hold on to the work while the user has time to clear a full disk."""
        deadline = time.monotonic() + self.patience
        while True:
            try:
                return write()
            except OSError as error:
                self._warn_of_disk(error)
                if time.monotonic() > deadline or self.stopping.wait(0.5):
                    advice = "Finished trials are safe; the same command carries on from there."
                    raise Halt from Unfinished(f"cannot write to {self.folder}: {error}. {advice}")

    def _warn_of_disk(self, error: OSError) -> None:
        if not self.warned_of_disk:
            self.warned_of_disk = True
            log.warning("Cannot write to %s (%s). Trying again.", self.folder, error.strerror)
