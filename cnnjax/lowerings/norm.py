"""Batch norm for the CPU, in as few passes over memory as it can take."""

import functools
import operator
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from cnnjax.layers import BatchNorm, Mode
from cnnjax.lowerings.batch_last import hold

MOST_FOLDS = 8


def sum_per_channel(term: Array, mode: Mode) -> Array:
    """XLA writes out whatever it sums, so bands of rows are added up in the loop that makes it."""
    folds = max(count for count in range(1, MOST_FOLDS + 1) if term.shape[1] % count == 0)
    bands = jnp.split(term, folds, 1) if term.ndim == 4 else [term]
    return mode.sum_per_channel(hold(functools.reduce(operator.add, bands)))


@dataclass(frozen=True)
class CpuNorm(BatchNorm):
    def totals(self, mode: Mode, *arrays: Array) -> list[Array]:
        return [sum_per_channel(array, mode) for array in arrays]

    def device_moments(self, x: Array, mode: Mode) -> tuple[Array, Array]:
        if x.ndim < 4:
            return super().device_moments(x, mode)
        # About a rough mean, the squares lose nothing to cancellation.
        middle = x[:, x.shape[1] // 2, x.shape[2] // 2]
        rough = hold(middle.mean(1 if mode.batch_last else 0))
        offsets = x - mode.per_channel(rough, x)
        first, second = (t / (x.size // t.size) for t in self.totals(mode, offsets, offsets**2))
        return rough + first, jnp.maximum(second - first**2, 0)
