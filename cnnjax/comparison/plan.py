"""What a `compare` command will train, and the line that says so."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax

from cnnjax.comparison.rate_search import RateSearch, short_epochs
from cnnjax.config.compare import CompareConfig
from cnnjax.errors import CnnjaxError
from cnnjax.statistics.findings import FINAL, SEARCH, STAGE
from cnnjax.statistics.rates import RATE
from cnnjax.summary import summarize
from cnnjax.sweep.requests import Request
from cnnjax.sweep.trials import Trial
from cnnjax.text import counted
from cnnjax.tracking.records import label

FOLDS = REPEATS = 3
START_SECONDS, COMPILE_SECONDS_PER_LAYER = 3, 0.8
SEARCH_SEED = 999_999
"""No repeat has it, so none is flattered by having chosen its own rate."""


@dataclass(frozen=True, eq=False)
class Contender:
    """One design, and the trials that can be made of it."""

    trial: Trial
    """As the command gave it."""
    settings: dict[str, str]
    search: RateSearch | None

    @property
    def folds(self) -> int | None:
        """None where the user supplied validation images, or asked for one split."""
        if "val" in self.trial.data.collection.counts:
            return None
        return self.trial.config.data.folds if self.trial.request.chose("data.folds") else FOLDS

    def is_among(self, settings: dict[str, str]) -> bool:
        return self.settings.items() <= settings.items()

    def _request(self, changes: Mapping[str, Any], settings: dict[str, str]) -> Request:
        if self.search and self.search.losses:
            changes = {RATE: self.search.rate} | dict(changes)
        rate = {RATE: label(changes[RATE])} if RATE in changes else {}
        changes = {"data.folds": self.folds} | dict(changes)
        return self.trial.request.but(changes, self.settings | rate | settings)

    def short(self, rate: float) -> Request:
        epochs = short_epochs(self.trial.config.train.epochs)
        changes = {RATE: rate, "seed": SEARCH_SEED, "train.epochs": epochs, "train.patience": None}
        return self._request(changes, {STAGE: SEARCH})

    def repeat(self, seed: int) -> Request:
        return self._request({"seed": seed}, {"seed": str(seed)})

    def final(self) -> Request:
        changes = {"data.refit": True, "data.folds": None, "data.split_seed": 0}
        return self._request(changes, {STAGE: FINAL})


@dataclass(frozen=True)
class Plan:
    contenders: list[Contender]
    named_seeds: list[int]
    rule: CompareConfig

    @classmethod
    def of(cls, trials: list[Trial], rule: CompareConfig) -> "Plan":
        """From the possible trials of the command's grid."""
        swept = trials[0].request.settings
        if "data.split_seed" in swept or "data.folds" in swept:
            raise CnnjaxError("compare repeats over its folds, so it takes one split of the data")
        if any(trial.config.halving.after or trial.config.data.refit for trial in trials):
            raise CnnjaxError("compare plans its own trainings: leave out halving and data.refit")
        # Rates are the candidates for each design, unless there is nothing else to compare.
        factors = [key for key in swept if key not in ("seed", RATE)] or [RATE] * (RATE in swept)
        by_design: dict[tuple[str, ...], list[Trial]] = {}
        for trial in trials:
            by_design.setdefault(
                tuple(map(trial.request.settings.__getitem__, factors)), []
            ).append(trial)
        contenders = [
            Contender(own[0], dict(zip(factors, levels, strict=True)), _search(own))
            for levels, own in by_design.items()
        ]
        if rule.trials and rule.trials < len(contenders):
            designs = counted(len(contenders), "design")
            raise CnnjaxError(f"compare.trials={rule.trials} is too few for {designs}")
        return cls(contenders, list(dict.fromkeys(trial.config.seed for trial in trials)), rule)

    @property
    def folds(self) -> int:
        return self.contenders[0].folds or 1

    def seeds(self) -> Iterator[int]:
        return itertools.chain(self.named_seeds, itertools.count(max(self.named_seeds) + 1))

    @property
    def first_repeats(self) -> int:
        """Of each design: all of them, unless a margin asks for more."""
        usual = max(REPEATS, self.folds, len(self.named_seeds))
        if self.rule.trials is None:
            return usual
        most = self.rule.trials // len(self.contenders)
        return min(most, usual) if self.rule.margin else most

    def describe(self) -> str:
        designs, repeats = len(self.contenders), self.first_repeats
        split = f"{self.folds} folds" if self.folds > 1 else "one validation split"
        count = f"{counted(designs, 'design')} × {counted(repeats, 'repeat')} on {split}"
        more = f", more until ±{self.rule.margin:g} points" if self.rule.margin else ""
        shorts = sum(len(own.search.first) for own in self.contenders if own.search)
        rates = {own.trial.config.optimizer.lr for own in self.contenders}
        rate = (
            f"All use lr={rates.pop():g}" if len(rates) == 1 else "Each uses the rate it was given"
        )
        if search := next((own.search for own in self.contenders if own.search), None):
            widens = len(search.first) < len(search.ladder)
            among = "its own rate" if widens else f"the best of {len(search.first)} rates"
            rate = f"Each gets {among}, from {shorts}{' or more' * widens} short trainings"
        return (
            f"Plan: {count} = {designs * repeats} trainings{more}, and the winner once more. "
            f"{rate}. About {_duration(self._seconds())}{' at least' * bool(more)}."
        )

    def _seconds(self) -> float:
        """A rough guess, from what small and large networks have been measured to take."""
        on_host = self.contenders[0].trial.platform.is_host
        per_image, per_multiply_add = (1e-5, 8e-11) if on_host else (5e-7, 2e-13)
        seconds = 0.0
        for own in self.contenders:
            trial, epochs = own.trial, own.trial.config.train.epochs
            shorts = len(own.search.first) + 1 if own.search else 0
            trainings = self.first_repeats + shorts * short_epochs(epochs) / epochs
            trainings += 1 / len(self.contenders)
            step = per_image + per_multiply_add * trial.recipe.forward.cost.multiply_adds
            layers = len(trial.recipe.forward.network.weight_shapes) * (
                1 + 1 / len(self.contenders)
            )
            seconds += COMPILE_SECONDS_PER_LAYER * layers + trainings * trial.examples * step
        frozen = {
            own.trial.network: own.trial for own in self.contenders if own.trial.network.frozen
        }
        for network, trial in frozen.items():  # its features are computed once
            seconds += len(trial.data.labels) * summarize(network).multiply_adds * per_multiply_add
        return START_SECONDS + seconds / jax.device_count()


def _search(trials: list[Trial]) -> RateSearch | None:
    rates = sorted({trial.config.optimizer.lr for trial in trials})
    if rates[1:]:
        return RateSearch(rates[0], rates)
    return None if trials[0].request.chose(RATE) else RateSearch(rates[0])


def _duration(seconds: float) -> str:
    size, unit = next(
        u for u in ((3600, "h"), (60, "min"), (1, "s")) if seconds >= 1.5 * u[0] or u[0] == 1
    )
    return f"{max(float(f'{seconds / size:.1g}'), 1):,.0f} {unit}"
