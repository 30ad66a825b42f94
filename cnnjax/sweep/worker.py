"""Take one job's trials from wherever they stand to their end, or to a given epoch."""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from cnnjax.errors import CnnjaxError
from cnnjax.execution.devices import Devices
from cnnjax.execution.runtime import out_of_memory
from cnnjax.summary import summarize
from cnnjax.sweep.hosts import agree
from cnnjax.sweep.journal import Journal
from cnnjax.sweep.trials import Trial
from cnnjax.sweep.workspace import Halt
from cnnjax.tracking.records import Outcome, Result
from cnnjax.training.learner import Learner, best_epoch
from cnnjax.training.loop import Group

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Worker:
    journal: Journal
    bar: tqdm
    """It counts epochs."""
    report: Callable[[Trial, Result], None]
    until: float

    def run(self, trials: list[Trial], devices: Devices) -> None:
        learners: dict[Trial, Learner] = {}
        # In one order, so that two commands never wait for each other's locks.
        for trial in sorted(trials, key=lambda trial: trial.key):
            self.journal.check()
            claim = agree(self.journal.claim(trial), trial.key)
            if isinstance(claim, Result):
                self._conclude(trial, claim)
                continue
            learners[trial] = learner = Learner(trial.config, trial.network, trial.data)
            if claim:
                learner.restore(claim, Path(trial.key))
                log.info("%s: resuming after epoch %d", trial.request.name, learner.epochs)
            self.journal.advance(trial, learner)
        if learners:
            self._train_or_split({t: learners[t] for t in trials if t in learners}, devices)

    def _train_or_split(self, learners: dict[Trial, Learner], devices: Devices) -> None:
        try:
            accuracies = self._train(learners, devices)
        except Halt:
            for trial, learner in learners.items():
                self.journal.pause(trial, learner)
            raise
        except Exception as error:
            expected = out_of_memory(error) or isinstance(error, CnnjaxError)
            if len(learners) == 1 and not expected:  # most likely in a user's own layer
                log.exception("%s failed", next(iter(learners)).request.name)
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            if out_of_memory(error):
                reason = "out of memory; try a smaller train.batch_size"
        else:
            for (trial, learner), accuracy in zip(learners.items(), accuracies, strict=True):
                self._settle(trial, learner, accuracy)
            return
        # Out here the traceback, and with it the failed group's device memory, is gone.
        items = list(learners.items())
        if len(items) == 1:
            trial, learner = items[0]
            history = learner.progress.history
            self._conclude(trial, trial.result(Outcome.FAILED, reason, history=history))
            return
        log.info("Splitting a group of %d trials (%s)", len(items), reason.partition(";")[0])
        for half in items[: len(items) // 2], items[len(items) // 2 :]:
            self._train_or_split(dict(half), devices)

    def _train(self, learners: dict[Trial, Learner], devices: Devices) -> list[float | None]:
        """Each trial's test accuracy, if it is done."""
        trials = {learner: trial for trial, learner in learners.items()}
        group = Group(list(trials), devices)

        def on_steps(count: int) -> None:
            self.journal.check()
            self.bar.update(len(learners) * count / group.steps)

        for advanced in group.train(self.until, on_steps):
            for learner in advanced:
                if not learner.progress.stopped:
                    self.journal.advance(trials[learner], learner)
                if not learner.progress.diverged:
                    _log_epoch(trials[learner], learner)
        if any(own.progress.stopped and not own.progress.diverged for own in trials):
            return group.test_accuracies()
        return [None] * len(trials)

    def _settle(self, trial: Trial, learner: Learner, test_accuracy: float | None) -> None:
        progress = learner.progress
        if not progress.stopped:
            self.journal.pause(trial, learner)
            self.report(trial, trial.result(Outcome.RUNNING, history=progress.history))
            return
        outcome = Outcome.DIVERGED if progress.diverged else Outcome.FINISHED
        metrics = {} if progress.diverged else _metrics(learner, test_accuracy)
        result = trial.result(outcome, progress.stopped, metrics=metrics, history=progress.history)
        self._conclude(trial, result, learner)

    def _conclude(self, trial: Trial, result: Result, learner: Learner | None = None) -> None:
        self.journal.conclude(trial, result, learner)
        self.report(trial, result)


def _metrics(learner: Learner, test_accuracy: float | None) -> dict[str, float]:
    history, summary = learner.progress.history, summarize(learner.network)
    best, seconds = best_epoch(history), sum(epoch["seconds"] for epoch in history)
    return ({} if test_accuracy is None else {"test_accuracy": test_accuracy}) | {
        "best_val_accuracy": history[best]["val_accuracy"],
        "best_val_loss": history[best]["val_loss"],
        "best_epoch": best + 1,
        "parameters": summary.parameters,
        "multiply_adds": summary.multiply_adds,
        "train_seconds": seconds,
        "images_per_second": learner.examples * len(history) / seconds,
    }


def _log_epoch(trial: Trial, learner: Learner) -> None:
    last = learner.progress.history[-1]
    log.log(
        logging.DEBUG if sys.stderr.isatty() else logging.INFO,  # a terminal has the bar
        "%s: epoch %d/%d  train_loss %.4f  val_loss %.4f  val_accuracy %.4f",
        trial.request.name,
        learner.epochs,
        trial.config.train.epochs,
        last["train_loss"],
        last["val_loss"],
        last["val_accuracy"],
    )
    if learner.progress.stopped and learner.epochs < trial.config.train.epochs:
        log.info("%s: stopped early: %s", trial.request.name, learner.progress.stopped)
