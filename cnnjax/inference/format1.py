"""Checkpoints of format 1 know their data only by its hash and by how it was split."""

from typing import Any

import numpy as np

from cnnjax.data import Collection


def migrate(description: dict[str, Any]) -> dict[str, Any]:
    """The description in format 2. Its images were stretched, and had no scale of their own."""
    return description | {"preparation": {}}


def split(collection: Collection, how: dict[str, Any]) -> dict[str, np.ndarray]:
    """The indices that such a model was trained, validated and tested on."""
    parts, rng = collection.indices(), np.random.default_rng(how["split_seed"])
    for name in "test", "val":
        if name not in parts:
            pool, fraction = parts["train"], how[f"{name}_fraction"]
            if how["split"] == "last":
                held = np.arange(len(pool)) >= len(pool) - round(len(pool) * fraction)
            else:
                held = _stratified(collection.labels[pool], fraction, rng)
            parts["train"], parts[name] = pool[~held], pool[held]
    if not len(parts["val"]) and "test" not in collection.counts:
        parts["val"], parts["test"] = parts["test"], parts["val"]
    return parts


def _stratified(labels: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """A random share of each class: at least one image, but never its last."""
    order = np.lexsort((rng.permutation(len(labels)), labels))
    counts = np.bincount(labels)
    wanted = np.minimum(np.maximum(np.round(counts * fraction), 1), counts - 1)
    rank = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    held = np.empty(len(labels), bool)
    held[order] = rank < np.repeat(wanted, counts)
    return held
