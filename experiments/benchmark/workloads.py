"""The networks that both sides of a benchmark are given."""

import itertools
import shutil
from typing import Any

from cnnjax.architecture import build_network
from cnnjax.config import validate
from cnnjax.config.presets import compose
from cnnjax.summary import summarize
from experiments.benchmark.timing import Work

DIGITS, CIFAR = (28, 28, 1), (32, 32, 3)
GRID: dict[str, list[Any]] = {"stride": [1, 2], "window": [3, 5, 7], "pool": ["max", "avg", "l2"]}
ON_GPU = shutil.which("nvidia-smi") is not None


def workload(shape: tuple[int, int, int], batch: int, *models: dict[str, Any]) -> Work:
    networks = [build_network(validate(compose(model)).model, shape, 10) for model in models]
    step_cost = batch * sum(summarize(network).multiply_adds for network in networks)
    steps = 200 if ON_GPU else max(4, min(400, int(6e9 / step_cost)))
    return {
        "networks": [n.describe() for n in networks],
        "batch": batch,
        "steps": steps,
        "lr": 1e-4,
    }


def grid_workload() -> Work:
    points = itertools.product(*GRID.values())
    return workload(DIGITS, 128, *(dict(zip(GRID, point, strict=True)) for point in points))
