"""Pictures for the tests of data and evaluation."""

from pathlib import Path

import numpy as np
from PIL import Image

from cnnjax.config import DataConfig
from cnnjax.data import load_collection, split


def scene(seed, size=(96, 64)):
    """Smooth colour with some grain, as in a photograph."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(20, 236, (9, 12, 3), np.uint8)).resize(size)
    return Image.fromarray(np.uint8((coarse + rng.normal(0, 4, (*size[::-1], 3))).clip(0, 255)))


def save(image, name, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(name, **options)


def save_scenes(folder, seeds):
    for seed in seeds:
        save(scene(seed), f"{folder}/{'ab'[seed % 2]}/{seed}.png")


def noise(count, side=8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, side, side), np.uint8)


def dataset(source, seed=0, shape=None, **settings):
    """From a folder or a table, by its name, or from arrays."""
    named = isinstance(source, str)
    kind = "arrays" if not named else "csv" if source.endswith(".csv") else "folder"
    config = DataConfig(source=kind, path=source if named else None, **settings)
    return split(load_collection(config, shape, source), config, seed)
