"""Trials on made-up images, from settings as the Python API takes them."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cnnjax.architecture import build_network
from cnnjax.config import DataConfig, validate
from cnnjax.config.presets import compose
from cnnjax.data import load_collection, split
from cnnjax.platforms import Platform
from cnnjax.training.learner import Learner

Settings = dict[str, Any]


def crossed(**axes: Sequence[Any]) -> list[Settings]:
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]


def made_up(shape: Sequence[int], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Images and labels of ten classes."""
    images = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)
    return images, np.arange(count) % 10


def learners(
    trials: Sequence[Settings], shape: Sequence[int], count: int, platform: Platform
) -> list[Learner]:
    source = DataConfig(source="arrays")
    data = split(load_collection(source, None, made_up(shape, count)), source)
    configs = [validate(compose(settings)) for settings in trials]
    return [Learner(own, build_network(own.model, shape, 10), data, platform) for own in configs]
