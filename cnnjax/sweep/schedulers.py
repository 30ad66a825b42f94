"""What to train next. The runner asks a scheduler for trials, and tells it the results."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from cnnjax.config.sweep import HalvingConfig
from cnnjax.sweep.requests import Request
from cnnjax.tracking.records import Conclusion, Result
from cnnjax.validation import best_epoch, rank


@dataclass(frozen=True)
class Round:
    requests: list[Request]
    """The sweep's own or new ones, each with settings that no other trial of the sweep has."""
    until: float = math.inf
    """The epoch at which trials pause. One that the next round leaves out is dropped."""


class Scheduler:
    """It decides from results alone, so the same command asks for the same trials, and resumes."""

    name = "the scheduler"
    identity: object = None
    """With the sweep's first trials, what makes two commands the same sweep. JSON can hold it."""
    tags: Mapping[str, str] = {}
    """For the sweep's run, from its start."""

    def ask(self) -> Round | None:
        """The next round, or None at the end."""
        raise NotImplementedError

    def tell(self, results: Mapping[Request, Result]) -> None:
        """How each trial of the last round stands, be it trained, reused, paused or impossible."""

    def conclude(self, results: Mapping[Request, Result]) -> Conclusion | None:
        """Once every result has its run's id: what to leave on the sweep's own run."""
        return None


class Grid(Scheduler):
    """Every trial, to its end."""

    def __init__(self, requests: list[Request]) -> None:
        self.rounds = iter([Round(requests)])

    def ask(self) -> Round | None:
        return next(self.rounds, None)


class Halving(Scheduler):
    """At set epochs, only the best share of the trials goes on."""

    name = "successive halving"

    def __init__(self, requests: list[Request], rule: HalvingConfig) -> None:
        self.contenders, self.keep, self.identity = requests, rule.keep, rule.model_dump()
        self.epochs = [*sorted(set(rule.after)), math.inf]

    def ask(self) -> Round | None:
        return Round(self.contenders, self.epochs[0]) if self.epochs else None

    def tell(self, results: Mapping[Request, Result]) -> None:
        if (epoch := self.epochs.pop(0)) == math.inf:
            return
        metrics = {result.metric for result in results.values()}
        metric = metrics.pop() if len(metrics) == 1 else "accuracy"

        def standing(request: Request) -> tuple[float, float]:
            history = results[request].history[: int(epoch)]  # a reused run has later epochs too
            return rank(history[best_epoch(history, metric)], metric)

        alive = [
            r for r, result in results.items() if len(result.history) >= epoch or result.metrics
        ]
        best = set(sorted(alive, key=standing)[: math.ceil(self.keep * len(results))])
        self.contenders = [request for request in results if request in best]
