"""Where a sweep keeps its trials' progress."""

import threading
from collections.abc import Callable

from cnnjax.inference.model import Model
from cnnjax.sweep.hosts import Claim
from cnnjax.sweep.trials import Trial
from cnnjax.sweep.workspace import Halt
from cnnjax.tracking.entries import Entry
from cnnjax.tracking.records import Conclusion, Outcome, Result
from cnnjax.training.learner import Learner


class Journal:
    """The untracked journal, which keeps everything in memory."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self.paused: dict[str, bytes] = {}
        self.models: dict[str, Model] = {}
        self.run_ids: dict[str, str] = {}
        self.placed: dict[str, str] = {}
        self.stored: dict[str, tuple[Entry, Result]] = {}

    def check(self) -> None:
        if self.stopping.is_set():
            raise Halt

    def expect(self, trials: list[Trial], planned: list[Result]) -> None:
        """Before a round. `planned` is every trial of the sweep so far."""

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

    def standing_conclusion(self) -> Conclusion | None:
        """The sweep's own from an earlier command, if this one has changed nothing."""
        return None

    def conclusion_of_parts(self, most: int) -> Conclusion | None:
        """From all that the store holds of a sweep, if that is at most so many trials."""
        return None

    def close(self, outcome: Outcome, conclude: Callable[[], Conclusion | None]) -> None:
        """After the last trial, or a fault."""
        conclude()
