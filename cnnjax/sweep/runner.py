"""Train what a scheduler asks for, round by round. A single run is a sweep of one."""

import dataclasses
import logging
import math
import threading
from concurrent.futures import Future
from pathlib import Path
from types import TracebackType
from typing import Any

from tqdm import tqdm

from cnnjax.config import validate
from cnnjax.errors import CnnjaxError
from cnnjax.execution import runtime
from cnnjax.files import digest, fresh_file
from cnnjax.sweep import hosts
from cnnjax.sweep.defaults import with_defaults
from cnnjax.sweep.journal import Journal
from cnnjax.sweep.progress import announce, checking, training_bar
from cnnjax.sweep.requests import Request
from cnnjax.sweep.schedulers import Grid, Halving, Round, Scheduler
from cnnjax.sweep.tracked import INTERRUPTED_SECONDS, TrackedJournal
from cnnjax.sweep.trials import WHOLE_SWEEP, Checker, Trial, code_hash
from cnnjax.sweep.worker import Worker
from cnnjax.sweep.workspace import Halt, token
from cnnjax.tracking import latest
from cnnjax.tracking.entries import SweepPlan
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import Conclusion, Outcome, Result, name_of, short_keys

log = logging.getLogger(__name__)
MOST_CONCLUDED, MOST_CONCLUDED_IN_PARTS = 1000, 200
"""A sweep of more trials gets its answer from `report` or `ui`, since that takes a while."""


@dataclasses.dataclass(frozen=True)
class Whole:
    """A larger sweep, whose trials a sweeper or launcher hands over a few at a time."""

    identity: str
    grid: list[dict[str, str]]
    """Each trial's settings. A search cannot say."""


class Sweep:
    """Checks every trial at once; as a context manager, trains in the background.

    `arrays` is data given in Python, and `command` what was typed.
    """

    def __init__(
        self,
        requests: list[Request],
        root: Path,
        part_of: Whole | None = None,
        arrays: Any = None,
        command: str = "",
    ) -> None:
        shared = [{k: v for k, v in r.config.items() if k in WHOLE_SWEEP} for r in requests]
        if any(other != shared[0] for other in shared):
            raise CnnjaxError(f"a sweep cannot vary {', '.join(sorted(WHOLE_SWEEP))}")
        self.config, self.part_of, self.command = validate(shared[0]), part_of, command
        self.location = Location.of(self.config.tracking.uri, root)
        runtime.prepare()
        hosts.join(self.config.hosts)
        if part_of and any(own.config["model"].get("weights") == "best" for own in requests):
            raise CnnjaxError("`best` would change during this sweep: give model.weights a run id")
        self.requests, self.checker = with_defaults(requests, root, arrays), Checker(root, arrays)
        self._note_attempt()
        self.checked = [self.checker.check(request) for request in checking(self.requests)]
        self.by_key: dict[str, Trial] = {}
        self.futures: dict[str, Future[Result]] = {}
        self.trials = self._admit(self.requests)
        own, rule = [trial.request for trial in self.trials], self.config.halving
        self.scheduler: Scheduler = Halving(own, rule) if rule.after else Grid(own)
        self.asked: dict[Request, None] = {}
        self.standing: dict[Trial, Result] = {}
        self.failure: BaseException | None = None
        self.journal = Journal()
        self.conclusion: Conclusion | None = None
        self.over = threading.Event()  # Thread.join forgets its thread after a Ctrl-C

    @property
    def tracked(self) -> bool:
        return self.config.tracking.enabled and self.config.hosts.index == 0 and bool(self.trials)

    def _note_attempt(self) -> None:
        """From here on, `best` is this command's or nobody's."""
        tracking, location = self.config.tracking, self.location
        if tracking.enabled:
            location.check_experiment(tracking.experiment_name)
        if tracking.enabled and self.config.hosts.index == 0 and not self.part_of:
            store = location.portable_name, tracking.experiment_name
            attempt = latest.Attempt(*store, fault="has not begun to train")
            latest.record(location.root, attempt, create=not location.is_new)
        elif self.command and not tracking.enabled:  # in Python, the caller holds the models
            attempt = latest.Attempt(fault="had tracking.enabled=false, and stored nothing")
            latest.record(location.root, attempt, create=False)

    def _admit(self, requests: list[Request]) -> list[Trial]:
        """The possible trials among these. Requests that compute the same have one between them."""
        possible = [own for own in map(self.checker.check, requests) if isinstance(own, Trial)]
        for trial in possible:
            self.futures.setdefault(trial.key, Future())
        return list(dict.fromkeys(self.by_key.setdefault(own.key, own) for own in possible))

    def _plan(self) -> SweepPlan:
        first, names = self.requests[0], sorted(request.name for request in self.requests)
        factors = short_keys(list(first.settings)).values()
        name = self.config.tracking.name or " × ".join(factors) or first.name
        if self.part_of:
            identity, size = self.part_of.identity, len(self.part_of.grid)
        else:
            identity = digest([sorted(self.futures), names, name, self.scheduler.identity])
            size = len(names)
        self.fresh_file = fresh_file(self.location.root, identity)
        fresh = token(self.fresh_file) if self.config.fresh else ""
        key = digest([identity, code_hash()])
        tags = dict(self.scheduler.tags)
        return SweepPlan(key, name, size, bool(self.part_of), self.command, fresh, tags)

    def _planned(self) -> list[Result]:
        """What the sweep's run lists: the trials asked for so far, and the impossible ones."""
        if self.part_of:
            return [Result(name_of(own), own, Outcome.MISSING) for own in self.part_of.grid]
        return [
            own if isinstance(own, Result) else Result(r.name, r.settings, Outcome.MISSING)
            for r, own in self._listed().items()
        ]

    def _listed(self) -> dict[Request, Trial | Result]:
        checked = self.checker.checked.items()
        return {r: own for r, own in checked if r in self.asked or isinstance(own, Result)}

    def run(self, scheduler: Scheduler | None = None) -> None:
        """Train to the end. A scheduler's `ask` and `tell` are called on another thread."""
        self.scheduler = scheduler or self.scheduler
        with self:
            pass

    def __enter__(self) -> "Sweep":
        announce(self.checked)
        if self.tracked:
            self.journal = TrackedJournal(self.config.tracking, self.location, self._plan())
        self.bar: tqdm = training_bar()
        threading.Thread(target=self._run, name="cnnjax-sweep", daemon=True).start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        outcome, ran_through = Outcome.INTERRUPTED, False

        try:
            if error is None:
                self.over.wait()
            if error is None or isinstance(error, Exception):
                outcomes = {result.outcome for result in self.standing.values()}
                others_may = self.part_of and Outcome.FAILED not in outcomes
                ran_through = not (error or self.failure)
                went_well = ran_through and (Outcome.FINISHED in outcomes or others_may)
                outcome = Outcome.FINISHED if went_well else Outcome.FAILED
        finally:
            self.journal.stopping.set()
            self.over.wait(INTERRUPTED_SECONDS)
            self.bar.close()
            self.journal.close(outcome, self._conclude if ran_through else lambda: None)
        if self.failure and error is None:
            raise self.failure
        if ran_through and self.tracked and self.config.fresh and not self.part_of:
            self.fresh_file.unlink(missing_ok=True)

    def _conclude(self) -> Conclusion | None:
        results = {request: self.result(request) for request in self.asked}
        self.conclusion = self.scheduler.conclude(results) or self._recommend()
        return self.conclusion

    def _recommend(self) -> Conclusion | None:
        """From the trials that the report will read, in the same order, so that the two agree."""
        if self.part_of:
            return self.journal.conclusion_of_parts(MOST_CONCLUDED_IN_PARTS)
        if len(self.asked) < 2:
            return None
        if standing := self.journal.standing_conclusion():
            return standing
        if len(self.asked) > MOST_CONCLUDED:
            return Conclusion()
        from cnnjax.statistics.findings import Findings

        return Findings.of([self.result(request) for request in self._listed()]).conclusion

    def result(self, request: Request, wait: bool = True) -> Result:
        """Of one trial: at its end or, without waiting, after its last round."""
        if isinstance(trial := self.checker.check(request), Result):
            return trial
        key = trial.key
        result = self.futures[key].result() if wait else self.standing[self.by_key[key]]
        run_id = result.run_id or self.journal.run_ids.get(key)
        return dataclasses.replace(
            result, name=request.name, settings=request.settings, run_id=run_id
        )

    def results(self) -> list[Result]:
        """Of the requests that the sweep began with."""
        return [self.result(request) for request in self.requests]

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
        try:
            while wanted := self.scheduler.ask():
                self._round(wanted)
                self.scheduler.tell({r: self.result(r, wait=False) for r in wanted.requests})
            self._drop_all_but([])
        except BaseException as error:
            self.failure = error.__cause__ if isinstance(error, Halt) else error
            self.journal.stopping.set()
        for key, future in self.futures.items():
            if self.journal.stopping.is_set() and not future.done():
                future.set_exception(self.failure or Halt())
            elif not future.done():
                future.set_result(self.by_key[key].result(Outcome.MISSING))
        self.over.set()

    def _drop_all_but(self, trials: list[Trial]) -> None:
        going_on = set(trials)
        for trial, paused in list(self.standing.items()):
            if paused.outcome is Outcome.RUNNING and trial not in going_on:
                reason = f"dropped by {self.scheduler.name} after epoch {len(paused.history)}"
                dropped = dataclasses.replace(paused, outcome=Outcome.DROPPED, reason=reason)
                self.journal.conclude(trial, dropped)
                self._report(trial, dropped)

    def _round(self, wanted: Round) -> None:
        self.asked |= dict.fromkeys(wanted.requests)
        trials = self._admit(wanted.requests)
        self._drop_all_but(trials)
        undone = [trial for trial in trials if not self.futures[trial.key].done()]
        self.bar.total += sum(own.config.train.epochs for own in undone if own not in self.standing)
        self.journal.expect(undone, self._planned())
        if wanted.until < math.inf:
            self.journal.reserve(undone)
        Worker(self.journal, self.bar, self._report, wanted.until).run_round(trials, set(undone))
