"""Trials and sweeps as plain values, and the tags under which MLflow keeps them."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, TypeVar

from cnnjax.config import GROUPS, LAYER_KEYS, flatten
from cnnjax.tracking.baseline import Baseline
from cnnjax.validation import Validation, rank

TRIAL_KEY = "cnnjax.trial"
"""A hash of a trial's config, data and code: equal keys mean equal results."""
SWEEP_KEY = "cnnjax.sweep"
MEMBER = "cnnjax.in."
"""With a sweep's run id appended, a trial's settings in that sweep. It may belong to several."""
JOINED = "cnnjax.joined."
"""Likewise, when a run last joined a sweep that is written a few trials at a time."""
OUTCOME, REASON, NAME, STARTED = "cnnjax.outcome", "cnnjax.reason", "cnnjax.name", "cnnjax.started"
METRIC, COMMAND = "cnnjax.metric", "cnnjax.command"
BEST, BRIEF = "cnnjax.best", "cnnjax.answer"
"""On a sweep's run: the name of the trial that `best` means, and the answer in a few lines."""
REPORTED = "cnnjax.reported"
"""How the sweep stood when its report was drawn."""
COMPARES = "cnnjax.compare"
"""On the run of a sweep that `compare` made."""
NOTE, OWN_NOTE = "mlflow.note.content", "<!-- cnnjax report -->"
"""A run's description, and how it starts unless the user wrote it."""
HOME = "cnnjax.folder"
"""Where the project's folder lay when the run's config was written."""
OWNER = "cnnjax.owner"
"""In a store that many folders share, the one folder that may write the run."""
FRESH = "cnnjax.fresh"
"""Which `fresh=true` command began the run."""
EXPERIMENT_KIND, PARENT = "mlflow.experimentKind", "mlflow.parentRunId"
ARTIFACTS = "mlruns"
WEIGHTS, CONFIG, PLAN = "model.safetensors", "config.yaml", "trials.json"
VALIDATION, REPORT = "validation.safetensors", "report.html"
FINISHED_FILES = (WEIGHTS, VALIDATION, CONFIG)
CURVES = ("train_loss", "val_loss", "val_accuracy", "val_balanced_accuracy")
SHORT_ID = 8
"""How much of a run's id is shown where room is short."""
LONGEST_NAME = 250
"""Of a run or a param's key, in MLflow's tables."""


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


STATUS = {
    Outcome.RUNNING: "RUNNING",
    Outcome.FINISHED: "FINISHED",
    Outcome.DIVERGED: "FAILED",
    Outcome.FAILED: "FAILED",
    Outcome.DROPPED: "KILLED",
    Outcome.INTERRUPTED: "KILLED",
}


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
    metric: str = "accuracy"
    """What chose its epoch, and ranks it."""
    read_file: Callable[[str], bytes | None] | None = field(default=None, repr=False, compare=False)

    @property
    def validation(self) -> Validation | None:
        """Its answer for every validation image at every epoch. Runs of 0.3.0 kept none."""
        content = self.read_file and self.read_file(VALIDATION)
        return Validation.decode(content) if content else None

    @property
    def baseline(self) -> Baseline:
        return Baseline(*(self.metrics.get(f"val_{name}", 0) for name in Baseline._fields))

    @property
    def caveat(self) -> str:
        """Why its accuracy is worth less than it looks, if it is, as words to follow its name."""
        if self.baseline.classes < 2:
            return ""
        if self.metrics["val_classes_predicted"] == 1:
            return "gives one answer for every validation image"
        return self.baseline.doubt(self.metrics[f"best_val_{self.metric}"], self.metric)

    @property
    def val_accuracy(self) -> float | None:
        """Of the kept epoch."""
        return self.metrics.get("best_val_accuracy")

    @property
    def test_accuracy(self) -> float | None:
        return self.metrics.get("test_accuracy")


AnyResult = TypeVar("AnyResult", bound=Result)


def ranked(results: list[AnyResult]) -> list[AnyResult]:
    """The finished trials, best first, by validation alone. Any that had none come last."""
    finished = [result for result in results if result.outcome is Outcome.FINISHED]
    metric = ranking_metric(finished)

    def standing(result: Result) -> tuple[tuple[float, float], str]:
        unknown = result.val_accuracy is None
        return (math.inf, 0) if unknown else rank(result.metrics, metric, "best_val_"), result.name

    return sorted(finished, key=standing)


def ranked_then_rest(results: list[AnyResult]) -> list[AnyResult]:
    return ranked(results) + [own for own in results if own.outcome is not Outcome.FINISHED]


def ranking_metric(results: list[AnyResult]) -> str:
    """Their own, unless they differ in it."""
    metrics = {result.metric for result in results if result.outcome is Outcome.FINISHED}
    return metrics.pop() if len(metrics) == 1 else "accuracy"


@dataclass(frozen=True)
class Conclusion:
    """What a sweep's own run is left with."""

    best: dict[str, str] | None = None
    """The settings of the trial that `best` names. Without them, it is the first in rank."""
    note: str = OWN_NOTE
    brief: str = ""
    """The answer in a few lines."""
    files: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class SweepRun:
    run_id: str
    experiment_id: str
    name: str
    tags: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)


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
