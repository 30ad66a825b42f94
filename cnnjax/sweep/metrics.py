"""The figures that a finished trial is left with."""

import numpy as np

from cnnjax.data import Dataset
from cnnjax.summary import summarize
from cnnjax.training.learner import Learner
from cnnjax.training.loop import Group
from cnnjax.validation import METRICS, accuracy


def final_metrics(group: Group) -> list[dict[str, float]]:
    """For each of its trials; empty for one that has not finished."""
    done = [own.progress.stopped and not own.progress.diverged for own in group.learners]
    if not any(done):
        return [{} for _ in done]
    scores = group.learners, done, group.test_predictions(), group.shift_consistencies()
    return [
        _cost(learner) | _validation(learner, shifts) | _test(learner.data, test) if ended else {}
        for learner, ended, test, shifts in zip(*scores, strict=True)
    ]


def _cost(learner: Learner) -> dict[str, float]:
    summary = summarize(learner.network)
    seconds = sum(epoch["seconds"] for epoch in learner.progress.history)
    return {
        "best_epoch": learner.kept_epoch + 1,
        "parameters": summary.parameters,
        "multiply_adds": summary.multiply_adds,
        "train_seconds": seconds,
        "images_per_second": learner.examples * learner.epochs / seconds,
    }


def _validation(learner: Learner, shift_consistency: float | None) -> dict[str, float]:
    if shift_consistency is None:  # it has no validation images
        return {}
    kept = learner.progress.history[learner.kept_epoch]
    counts = np.bincount(learner.data.labels[learner.data.val])
    return {f"best_{name}": value for name, value in kept.items() if name.startswith("val_")} | {
        "val_images": int(counts.sum()),
        "val_classes": int(np.count_nonzero(counts)),
        "val_classes_predicted": len(np.unique(learner.kept_predictions)),
        "val_majority_share": float(counts.max() / counts.sum()),
        "shift_consistency": shift_consistency,
    }


def _test(data: Dataset, predictions: np.ndarray | None) -> dict[str, float]:
    if predictions is None:
        return {}
    labels, copies = data.labels[data.test], data.test_copies
    metrics = {f"test_{name}": score(predictions, labels) for name, score in METRICS.items()}
    metrics["test_images"] = len(labels)
    if copies.any():
        metrics["test_copies"] = int(copies.sum())
    if copies.any() and not copies.all():
        metrics["test_accuracy_without_copies"] = accuracy(predictions[~copies], labels[~copies])
    return metrics
