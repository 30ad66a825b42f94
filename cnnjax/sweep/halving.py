"""Successive halving: at set epochs, only the best share of the trials goes on."""

import math
from typing import TypeVar

from cnnjax.tracking.records import Result
from cnnjax.training.learner import best_epoch

T = TypeVar("T")


def survivors(standing: dict[T, Result], epoch: int, keep: float) -> list[T]:
    """Those that lead on validation after `epoch`. Later epochs of a reused run are ignored."""

    def rank(trial: T) -> tuple[float, float]:
        history = standing[trial].history[:epoch]
        best = history[best_epoch(history)]
        return -best["val_accuracy"], best["val_loss"]

    alive = [t for t, result in standing.items() if len(result.history) >= epoch or result.metrics]
    best = set(sorted(alive, key=rank)[: math.ceil(keep * len(standing))])
    return [trial for trial in standing if trial in best]
