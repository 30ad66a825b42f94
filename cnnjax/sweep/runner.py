"""Run a list of trials. A single run is a sweep of one."""

import dataclasses
import logging
import math
import threading
import uuid
from concurrent.futures import Future
from pathlib import Path
from types import TracebackType
from typing import Any

from tqdm import tqdm

from cnnjax.config import validate
from cnnjax.errors import CnnjaxError
from cnnjax.execution import runtime
from cnnjax.files import digest
from cnnjax.sweep import halving, hosts
from cnnjax.sweep.cores import pin_thread
from cnnjax.sweep.journal import INTERRUPTED_SECONDS, Journal, TrackedJournal
from cnnjax.sweep.placement import Queues, plan_jobs
from cnnjax.sweep.trials import (
    WHOLE_SWEEP,
    Request,
    Trial,
    check,
    code_hash,
    describe_faults,
    doubts,
)
from cnnjax.sweep.worker import Worker
from cnnjax.sweep.workspace import Halt
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import Outcome, Result, SweepPlan, name_of, short_keys

log = logging.getLogger(__name__)
BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


@dataclasses.dataclass(frozen=True)
class Whole:
    """A larger sweep, whose trials a sweeper or launcher hands over a few at a time."""

    identity: str
    grid: list[dict[str, str]]
    """Each trial's settings. A search cannot say."""


class Sweep:
    """Checks every trial at once; as a context manager, trains them in the background.

    `arrays` is data given in Python.
    """

    def __init__(
        self, requests: list[Request], root: Path, part_of: Whole | None = None, arrays: Any = None
    ) -> None:
        shared = [{k: v for k, v in r.config.items() if k in WHOLE_SWEEP} for r in requests]
        if any(other != shared[0] for other in shared):
            raise CnnjaxError(f"a sweep cannot vary {', '.join(sorted(WHOLE_SWEEP))}")
        self.config = validate(shared[0])
        self.location = Location.of(self.config.tracking.uri, root)
        self.part_of = part_of
        runtime.prepare()
        hosts.join(self.config.hosts)
        self.checked = check(requests, root, arrays)
        unique = {t.key: t for t in reversed(self.checked) if isinstance(t, Trial)}
        self.trials = list(reversed(unique.values()))
        self.futures: dict[str, Future[Result]] = {key: Future() for key in unique}
        self.standing: dict[Trial, Result] = {}
        self.failure: BaseException | None = None
        self.journal = Journal()
        self.over = threading.Event()  # Thread.join forgets its thread after a Ctrl-C

    @property
    def tracked(self) -> bool:
        return self.config.tracking.enabled and self.config.hosts.index == 0 and bool(self.trials)

    def _planned(self) -> list[Result]:
        return [t.result(Outcome.MISSING) if isinstance(t, Trial) else t for t in self.checked]

    def _plan(self) -> SweepPlan:
        planned = self._planned()
        factors = short_keys(list(planned[0].settings)).values()
        name = self.config.tracking.name or " × ".join(factors) or planned[0].name
        if self.part_of:
            grid = [Result(name_of(own), own, Outcome.MISSING) for own in self.part_of.grid]
            return SweepPlan(digest([self.part_of.identity, code_hash()]), name, grid, True)
        salt = uuid.uuid4().hex if self.config.fresh else ""
        members = sorted(self.futures), sorted(trial.name for trial in planned)
        halving_rule = self.config.halving.model_dump()
        return SweepPlan(digest([members, name, halving_rule, salt]), name, planned)

    def __enter__(self) -> "Sweep":
        if self.trials and (faults := describe_faults(self._planned())):
            log.warning("These trials are impossible, and are left out:\n%s", faults)
        for doubt in doubts(self.trials):
            log.warning("%s", doubt)
        if self.tracked:
            self.journal = TrackedJournal(self.config, self.location, self._plan(), self.trials)
        total = sum(trial.config.train.epochs for trial in self.trials)
        self.bar = tqdm(desc="Training", total=total, leave=False, disable=None, bar_format=BAR)
        threading.Thread(target=self._run, name="cnnjax-sweep", daemon=True).start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        outcome = Outcome.INTERRUPTED
        try:
            if error is None:
                self.over.wait()
            if error is None or isinstance(error, Exception):
                outcomes = {result.outcome for result in self.standing.values()}
                others_may = self.part_of and Outcome.FAILED not in outcomes
                went_well = Outcome.FINISHED in outcomes or others_may
                went_well = went_well and not (error or self.failure)
                outcome = Outcome.FINISHED if went_well else Outcome.FAILED
        finally:
            self.journal.stopping.set()
            self.over.wait(INTERRUPTED_SECONDS)
            self.bar.close()
            self.journal.close(outcome)
        if self.failure and error is None:
            raise self.failure

    def result(self, position: int) -> Result:
        """Wait for one trial."""
        trial = self.checked[position]
        if isinstance(trial, Result):
            return trial
        result = self.futures[trial.key].result()
        return dataclasses.replace(
            result,
            name=trial.request.name,
            settings=trial.request.settings,
            run_id=result.run_id or self.journal.run_ids.get(trial.key),
        )

    def results(self) -> list[Result]:
        return [self.result(position) for position in range(len(self.checked))]

    def _report(self, trial: Trial, result: Result) -> None:
        self.standing[trial] = result
        if result.outcome is Outcome.RUNNING:
            return
        if result.reused:
            log.info("%s: reused run %s", result.name, result.run_id)
        trained_here = 0 if result.reused else len(result.history)
        self.bar.total = max(self.bar.n, self.bar.total - trial.config.train.epochs + trained_here)
        self.futures[trial.key].set_result(result)

    def _run(self) -> None:
        contenders = self.trials
        rule = self.config.halving
        try:
            if rule.after:
                self.journal.reserve(contenders)
            for epoch in sorted(set(rule.after)):
                self._round(contenders, epoch)
                standing = {trial: self.standing[trial] for trial in contenders}
                contenders = halving.survivors(standing, epoch, rule.keep)
                for trial, result in standing.items():
                    if trial not in contenders and result.outcome is Outcome.RUNNING:
                        reason = f"dropped by successive halving after epoch {epoch}"
                        dropped = trial.result(Outcome.DROPPED, reason, history=result.history)
                        self.journal.conclude(trial, dropped)
                        self._report(trial, dropped)
            self._round(contenders, math.inf)
        except BaseException as error:
            self._fail(error)
        for future in self.futures.values():
            if not future.done():
                future.set_exception(self.failure or Halt())
        self.over.set()

    def _fail(self, error: BaseException) -> None:
        self.failure = self.failure or (error.__cause__ if isinstance(error, Halt) else error)
        self.journal.stopping.set()

    def _round(self, trials: list[Trial], until: float) -> None:
        """Train these trials up to an epoch, on every lane of devices at once."""
        if not trials:
            return
        queues = Queues(plan_jobs(trials))
        worker = Worker(self.journal, self.bar, self._report, until)

        def work(number: int) -> None:
            lane = queues.lanes[number]
            try:
                if lane.core is not None:
                    pin_thread(lane.core)
                while job := queues.take(number):
                    undone = [trial for trial in job.trials if not self.futures[trial.key].done()]
                    self.journal.placed |= {trial.key: lane.describe(job.width) for trial in undone}
                    worker.run(undone, lane.devices[: job.width])
            except BaseException as error:
                self._fail(error)

        threads = [
            threading.Thread(target=work, args=(lane,), name=f"cnnjax-lane-{lane}", daemon=True)
            for lane in range(len(queues.lanes))
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if self.journal.stopping.is_set():
            raise Halt
