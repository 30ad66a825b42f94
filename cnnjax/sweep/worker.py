"""Take a round's trials from wherever they stand to their end, or to a given epoch."""

import logging
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
from tqdm import tqdm

from cnnjax.errors import CnnjaxError
from cnnjax.execution.devices import Devices
from cnnjax.execution.runtime import out_of_memory
from cnnjax.sweep.cores import pin_thread
from cnnjax.sweep.hosts import agree
from cnnjax.sweep.journal import Journal
from cnnjax.sweep.metrics import final_metrics
from cnnjax.sweep.placement import Queues, plan_jobs
from cnnjax.sweep.trials import Trial
from cnnjax.sweep.workspace import Halt
from cnnjax.tracking.records import VALIDATION, Outcome, Result
from cnnjax.training.learner import Learner
from cnnjax.training.loop import Group

log = logging.getLogger(__name__)
LOOK_SECONDS = 0.5
"""How often the bar gets a running loss. A shorter epoch never fetches one."""


@dataclass(frozen=True)
class Worker:
    journal: Journal
    bar: tqdm
    """It counts epochs."""
    report: Callable[[Trial, Result], None]
    until: float

    def run_round(self, trials: list[Trial], undone: set[Trial]) -> None:
        """On every lane of devices at once. Trials that are done count only for the placement."""
        if not undone:
            return
        if jax.process_count() == 1 and all(own.key in self.journal.stored for own in undone):
            self.run(list(undone), ())
            return
        queues, faults = Queues(plan_jobs(trials)), []

        def work(number: int) -> None:
            lane = queues.lanes[number]
            try:
                if lane.core is not None:
                    pin_thread(lane.core)
                while job := queues.take(number):
                    own = [trial for trial in job.trials if trial in undone]
                    self.journal.placed |= {trial.key: lane.describe(job.replicas) for trial in own}
                    self.run(own, lane.devices[: job.replicas])
            except BaseException as error:
                faults.append(error)
                self.journal.stopping.set()

        threads = [
            threading.Thread(target=work, args=(lane,), name=f"cnnjax-lane-{lane}", daemon=True)
            for lane in range(len(queues.lanes))
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if self.journal.stopping.is_set():
            raise faults[0] if faults else Halt

    def run(self, trials: list[Trial], devices: Devices) -> None:
        learners: dict[Trial, Learner] = {}
        # In one order, so that two commands never wait for each other's locks.
        for trial in sorted(trials, key=lambda trial: trial.key):
            self.journal.check()
            claim = agree(self.journal.claim(trial), trial.key)
            if isinstance(claim, Result):
                self._conclude(trial, claim)
                continue
            start = trial.request.pretrained
            learner = Learner(trial.config, trial.network, trial.data, trial.platform, start)
            learners[trial] = learner
            if claim:
                learner.restore(claim, Path(trial.key))
                log.info("%s: resuming after epoch %d", trial.request.name, learner.epochs)
            self.journal.advance(trial, learner)
        if learners:
            self._train_or_split({t: learners[t] for t in trials if t in learners}, devices)

    def _train_or_split(self, learners: dict[Trial, Learner], devices: Devices) -> None:
        try:
            finals = self._train(learners, devices)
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
            for (trial, learner), metrics in zip(learners.items(), finals, strict=True):
                self._settle(trial, learner, metrics)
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

    def _train(self, learners: dict[Trial, Learner], devices: Devices) -> list[dict[str, float]]:
        """Each trial's final metrics, if it has finished."""
        trials = {learner: trial for trial, learner in learners.items()}
        group = Group(list(trials), devices, self.journal.check)
        looked = time.monotonic()

        def on_steps(count: int) -> None:
            nonlocal looked
            self.journal.check()
            self.bar.update(len(learners) * count / group.steps)
            if not self.bar.disable and time.monotonic() - looked > LOOK_SECONDS:
                losses = group.running_losses()
                if going := [learner for learner in losses if not learner.progress.stopped]:
                    lead, looked = min(going, key=losses.__getitem__), time.monotonic()
                    self._show(trials[lead], lead, losses[lead])

        for advanced in group.train(self.until, on_steps):
            for learner in advanced:
                if not learner.progress.stopped:
                    self.journal.advance(trials[learner], learner)
                if not learner.progress.diverged:
                    self._tell_epoch(trials[learner], learner)
            looked = time.monotonic()
        return final_metrics(group)

    def _show(self, trial: Trial, learner: Learner, loss: float) -> None:
        """The name comes last, since a narrow terminal cuts the line's end."""
        last = learner.progress.history[-1] if learner.epochs else {}
        score = last.get(f"val_{trial.config.train.metric}")
        val = "" if score is None else f", val {score:.1%}"
        whose = f" ({trial.request.name})" if trial.request.settings else ""
        self.bar.set_postfix_str(f"loss {loss:.3f}{val}{whose}")

    def _tell_epoch(self, trial: Trial, learner: Learner) -> None:
        last, name, epochs = learner.progress.history[-1], trial.request.name, learner.epochs
        curves = ["train_loss", "val_loss", f"val_{trial.config.train.metric}"]
        scores = [f"{curve} {last[curve]:.4f}" for curve in curves if curve in last]
        self._show(trial, learner, last["train_loss"])
        level = logging.DEBUG if sys.stderr.isatty() else logging.INFO  # a terminal has the bar
        log.log(
            level, "%s: epoch %d/%d  %s", name, epochs, trial.config.train.epochs, "  ".join(scores)
        )
        if learner.progress.stopped and epochs < trial.config.train.epochs:
            log.info("%s: stopped early: %s", name, learner.progress.stopped)

    def _settle(self, trial: Trial, learner: Learner, metrics: dict[str, float]) -> None:
        progress, files = learner.progress, {VALIDATION: learner.validation().encode()}
        fields: dict[str, Any] = {"history": progress.history, "read_file": files.get}
        if not progress.stopped:
            self.journal.pause(trial, learner)
            self.report(trial, trial.result(Outcome.RUNNING, **fields))
            return
        outcome = Outcome.DIVERGED if progress.diverged else Outcome.FINISHED
        result = trial.result(outcome, progress.stopped, metrics=metrics, **fields)
        self._conclude(trial, result, learner)

    def _conclude(self, trial: Trial, result: Result, learner: Learner | None = None) -> None:
        self.journal.conclude(trial, result, learner)
        self.report(trial, result)
