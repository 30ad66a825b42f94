"""Batch norm for the CPU, in as few passes over memory as it can take."""

import functools
import operator
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from cnnjax.layers import BatchNorm, Mode
from cnnjax.layers.base import Weights
from cnnjax.layers.norm import Moments, precise
from cnnjax.layers.taps import first_tap
from cnnjax.lowerings.batch_last import hold
from cnnjax.lowerings.tiling import TAP_AXES, Tiling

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

    def device_moments(self, x: Array, mode: Mode) -> Moments:
        if x.ndim < 4:
            return super().device_moments(x, mode)
        # About a rough mean, the squares lose nothing to cancellation.
        middle = x[:, x.shape[1] // 2, x.shape[2] // 2]
        rough = hold(middle.mean(1 if mode.batch_last else 0))
        offsets = x - mode.per_channel(rough, x)
        first, second = (t / (x.size // t.size) for t in self.totals(mode, offsets, offsets**2))
        return rough + first, jnp.maximum(second - first**2, 0)


@dataclass(frozen=True)
class NormThenMax(Tiling, CpuNorm):
    """With a max pool whose tiles cover the input. A norm keeps each channel's order or reverses
    it, so the pool can choose first, and most of the work is on the chosen values alone."""

    def _chosen(self, weights: Weights, x: Array, mode: Mode) -> Array:
        values, scale = self.taps(x), mode.per_channel(weights["scale"], x)
        others = jnp.where(scale < 0, functools.reduce(lax.min, values), values[0])
        return hold(jnp.where(scale > 0, self.largest(x), others))

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        moments = self._moments(weights, x, mode)
        return self._normalise(weights, moments, self._chosen(weights, x, mode), mode)

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        moments, delta = self._moments(weights, x, mode), hold(precise(delta))
        chosen = self._chosen(weights, x, mode)
        grads = self._to_weights(weights, moments, chosen, delta, mode)
        won = self.is_tap(hold(first_tap(self.taps(x), chosen)))
        routed = jnp.where(won, jnp.expand_dims(delta, TAP_AXES), 0)
        return grads, self.join(
            self._to_input(weights, moments, self.cut(x), routed, grads, mode), x
        )
