"""Trials and sweeps as plain values, and the tags under which MLflow keeps them."""

import re
import time
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

from cnnjax.config import GROUPS, LAYER_KEYS, flatten

TRIAL_KEY = "cnnjax.trial"
"""A hash of a trial's config, data and code: equal keys mean equal results."""
SWEEP_KEY = "cnnjax.sweep"
MEMBER = "cnnjax.in."
"""With a sweep's run id appended, a trial's settings in that sweep. It may belong to several."""
JOINED = "cnnjax.joined."
"""Likewise, when a run last joined a sweep that is written a few trials at a time."""
OUTCOME, REASON, NAME, STARTED = "cnnjax.outcome", "cnnjax.reason", "cnnjax.name", "cnnjax.started"
WEIGHTS, CONFIG, PLAN = "model.safetensors", "config.yaml", "trials.json"
CURVES = ("train_loss", "val_loss", "val_accuracy")


class Outcome(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    DIVERGED = "diverged"
    FAILED = "failed"
    DROPPED = "dropped"
    INTERRUPTED = "interrupted"
    INVALID = "invalid"
    MISSING = "missing"

    @property
    def settled(self) -> bool:
        """Training again would end the same way."""
        return self in (Outcome.FINISHED, Outcome.DIVERGED)

    @property
    def is_fault(self) -> bool:
        return self in (Outcome.DIVERGED, Outcome.FAILED, Outcome.INVALID)


@dataclass(frozen=True)
class Result:
    """How one trial stands."""

    name: str
    settings: dict[str, str]
    """The values of the keys that its sweep varies."""
    outcome: Outcome
    reason: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list, repr=False)
    run_id: str | None = None
    reused: bool = False

    @property
    def val_accuracy(self) -> float | None:
        """Of the kept epoch."""
        return self.metrics.get("best_val_accuracy")

    @property
    def test_accuracy(self) -> float | None:
        return self.metrics.get("test_accuracy")


AnyResult = TypeVar("AnyResult", bound=Result)


def ranked(results: list[AnyResult]) -> list[AnyResult]:
    """The finished trials, best first, by validation alone."""
    finished = [result for result in results if result.outcome is Outcome.FINISHED]
    return sorted(
        finished,
        key=lambda r: (-r.metrics["best_val_accuracy"], r.metrics["best_val_loss"], r.name),
    )


@dataclass(frozen=True)
class Update:
    """Everything that a trial's run should hold. Applying one twice changes nothing."""

    key: str
    result: Result
    config: dict[str, Any]
    tags: dict[str, str]
    weights: Path | None = None
    time: float = field(default_factory=time.time)
    """When it happened, which may be long before MLflow hears of it."""


@dataclass(frozen=True)
class SweepPlan:
    key: str
    name: str
    trials: list[Result]
    """Every trial, where the sweeper lists them in advance."""
    in_parts: bool = False
    """Its key does not fix its runs, since each part is checked only when its turn comes."""
    time: float = field(default_factory=time.time)


@dataclass(frozen=True)
class SweepRun:
    run_id: str
    experiment_id: str
    name: str


def parameters(config: dict[str, Any]) -> dict[str, str]:
    """A config under the dotted keys that users type."""
    flat = flatten(config) | {group: config[group][field] for group, field in GROUPS.items()}
    return {key: str(value) for key, value in flat.items() if value not in (None, {})}


def label(value: Any) -> str:
    """A swept value as text, without the rounding noise that a range of floats collects."""
    text = str(value)
    return f"{float(text):.12g}" if re.fullmatch(r"-?\d+\.\d{14,}(e-\d+)?", text) else text


def name_of(settings: dict[str, str]) -> str:
    """Such as "stride=2 pool=l2"."""
    return " ".join(f"{short}={settings[key]}" for key, short in short_keys(list(settings)).items())


def short_keys(keys: list[str]) -> dict[str, str]:
    """Each key without its section, unless that would make two alike."""
    shorts = [
        key.removeprefix(LAYER_KEYS) if key.count(".") > 1 else key.rpartition(".")[2]
        for key in keys
    ]
    return {
        key: short if shorts.count(short) == 1 else key
        for key, short in zip(keys, shorts, strict=True)
    }
