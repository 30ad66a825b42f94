"""The rounds of `compare`, and what it leaves on the sweep's run."""

import dataclasses
import itertools
import json
import logging
from collections.abc import Iterator, Mapping

from cnnjax.comparison.plan import Plan
from cnnjax.errors import CnnjaxError
from cnnjax.statistics import stopping
from cnnjax.statistics.findings import ANSWER, Findings
from cnnjax.sweep.requests import Request
from cnnjax.sweep.runner import Sweep
from cnnjax.sweep.schedulers import Round, Scheduler
from cnnjax.sweep.trials import Trial, describe_faults
from cnnjax.text import counted
from cnnjax.tracking.records import COMPARES, Conclusion, Result

log = logging.getLogger(__name__)
MOST_REPEATS = 60
"""Of a design, unless `compare.trials` sets the limit."""


class Compare(Scheduler):
    name = "compare"

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        trials = [own for own in sweep.checked if isinstance(own, Trial)]
        self.plan = Plan.of(trials, sweep.config.compare)
        rates = [bool(own.search) for own in self.plan.contenders]
        self.identity = [self.name, self.plan.rule.model_dump(), rates, self.plan.folds]
        self.tags = {COMPARES: "true"}
        self.impossible = [own for own in sweep.checked if isinstance(own, Result)]
        self.results: dict[Request, Result] = {}
        self.repeats: list[Request] = []
        self.final: Request | None = None
        self.stop = ""
        self.rounds = self._rounds()
        self.findings: Findings

    def run(self) -> Findings:
        # The sweep checks and describes the data as the repeats will split it.
        seed = self.plan.named_seeds[0]
        firsts = [self.sweep.checker.check(own.repeat(seed)) for own in self.plan.contenders]
        if faults := [own for own in firsts if isinstance(own, Result)]:
            raise CnnjaxError(describe_faults(faults))
        self.sweep.checked = [*firsts, *self.impossible]
        self.sweep.run(self)
        return self.findings

    def ask(self) -> Round | None:
        return next(map(Round, self.rounds), None)

    def tell(self, results: Mapping[Request, Result]) -> None:
        self.results |= results

    def _rounds(self) -> Iterator[list[Request]]:
        log.info("%s", self.plan.describe())
        yield from self._search_rates()
        contenders, seeds = self.plan.contenders, self.plan.seeds()
        done, wanted = 0, self.plan.first_repeats
        while done < wanted:
            added = itertools.islice(seeds, wanted - done)
            requests = [own.repeat(seed) for seed in added for own in contenders]
            self.repeats += requests
            yield requests
            findings = Findings.of([self.results[request] for request in self.repeats], True)
            eligible = [design.settings for design in findings.designs if design.is_eligible]
            contenders = [own for own in contenders if any(map(own.is_among, eligible))]
            done, wanted = wanted, self._repeats_wanted(findings, wanted, len(contenders))
        if best := findings.recommended:
            self.final = next(own for own in contenders if own.is_among(best.settings)).final()
            yield [self.final]

    def _search_rates(self) -> Iterator[list[Request]]:
        searches = [(own, own.search) for own in self.plan.contenders if own.search]
        while asked := {
            own.short(r): (search, r) for own, search in searches for r in search.ask()
        }:
            yield list(asked)
            for request, (search, rate) in asked.items():
                search.tell(rate, self.results[request])

    def _repeats_wanted(self, findings: Findings, done: int, designs: int) -> int:
        """In all, for each design. It sets `stop` to why there would be no more."""
        rule = self.plan.rule
        estimates = [e.difference for own in findings.analysis.effects.values() for e in own]
        if not (rule.margin and estimates):
            return done
        need = stopping.need(estimates, done, rule.margin / 100)
        most = done + (rule.trials - len(self.repeats)) // designs if rule.trials else MOST_REPEATS
        self.stop = _why_stopped(need, findings, rule.margin, done, designs)
        wanted = min(stopping.next_repeats(done, need.repeats, self.plan.folds), most)
        if need.repeats > done and wanted > done:
            log.info("Adding %s of each design.", counted(wanted - done, "repeat"))
            return wanted
        return done

    def conclude(self, results: Mapping[Request, Result]) -> Conclusion:
        self.findings = Findings.of([*results.values(), *self.impossible], True, self.stop)
        files = {ANSWER: json.dumps(self.findings.as_dict(), indent=2).encode()}
        return dataclasses.replace(self.findings.conclusion, files=files)


def _why_stopped(
    need: stopping.Need, findings: Findings, margin: float, done: int, designs: int
) -> str:
    effects = [effect for own in findings.analysis.effects.values() for effect in own]
    margins = [effect.difference.margin for effect in effects]
    goal, repeats = f"±{margin:g} points", counted(done, "repeat")
    if None not in margins and 100 * max(filter(None, margins)) <= margin:
        return f"Every interval is within {goal} after {repeats}."
    if need.images > 1:
        more = float(f"{findings.analysis.images * (need.images - 1):.2g}")
        return (
            f"Stopped after {repeats}: the images are the limit, not the seeds. "
            f"Reaching {goal} would take about {more:,.0f} more validation images."
        )
    return (
        f"Stopped at the limit of trainings, short of {goal}. "
        f"Try compare.trials={max(need.repeats, 2 * (done == 1)) * designs}."
    )
