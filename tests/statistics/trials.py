"""Made-up results, with and without an answer for each image."""

import numpy as np

from cnnjax.tracking.records import Outcome, Result, name_of
from cnnjax.validation import Validation

IMAGES = 600


def trial(
    score, outcome=Outcome.FINISHED, curve=(), cost=1, kept=None, metric="accuracy", **settings
):
    """Without `kept`, as 0.3.0 stored it."""
    settings = {key: str(value) for key, value in settings.items()}
    metrics = {"best_val_accuracy": score, "best_val_loss": 1, "test_accuracy": 0.123456}
    metrics |= {"best_val_balanced_accuracy": score, "parameters": cost, "multiply_adds": cost}
    return Result(
        name_of(settings),
        settings,
        outcome,
        metrics=metrics if outcome == "finished" else {},
        history=[{"val_accuracy": value} for value in curve],
        run_id=name_of(settings),
        metric=metric,
        read_file=kept and (lambda name: kept.encode()),
    )


def answered(right, labels=None, groups=None, first=0, **settings):
    """A trial of two classes that is `right` about these images, at each epoch."""
    right = np.atleast_2d(right)
    numbers = first + np.arange(right.shape[1])
    labels = numbers % 2 if labels is None else labels
    ids = (numbers.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(7)
    kept = Validation(ids, numbers if groups is None else groups, labels, labels ^ ~right)
    return trial(right.mean(1).max(), kept=kept, **settings)


def repeats(accuracy, count=3, noise=0.01, **settings):
    """A design on three folds. All designs find the same images hard."""
    results = []
    for seed in range(count):
        difficulty = np.random.default_rng(seed % 3).random(IMAGES)
        rng = np.random.default_rng([seed, *repr(settings).encode()])
        right = difficulty + rng.normal(0, noise, IMAGES) < accuracy
        results.append(answered(right, first=seed % 3 * IMAGES, **settings, seed=seed))
    return results
