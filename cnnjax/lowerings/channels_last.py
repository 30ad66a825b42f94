"""Forms for the GPU. On few channels, a plain matrix product beats cuDNN.

jax.grad differentiates these convolutions directly; their delta rules remain those of cuDNN's.
"""

import functools
import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cnnjax.geometry import Span
from cnnjax.layers.activation import Activation
from cnnjax.layers.base import Mode, Weights
from cnnjax.layers.dense import Dense
from cnnjax.layers.linear import Bias
from cnnjax.layers.local import patches
from cnnjax.layers.taps import taps
from cnnjax.lowerings.pooling import SlicedPool
from cnnjax.lowerings.stacked import StackableConv

MOST_SUMMED_UNITS, MOST_SUMMED_WEIGHTS = 16, 4096


@dataclass(frozen=True)
class PatchConv(StackableConv):
    """One product of every patch with the filters."""

    def product(self, w: Array, x: Array) -> Array:
        rows, columns = spans = self.spans(x.shape[1:])
        windows = (
            x if x.shape[1:3] == w.shape[:2] and self.padding == "valid" else patches(x, spans)
        )
        z = windows.reshape(-1, w.size // self.filters) @ lax.collapse(w, 0, 3)
        return z.reshape(len(x), rows.outputs, columns.outputs, self.filters)


@dataclass(frozen=True)
class BandedConv(StackableConv):
    """One product of whole image rows with a banded matrix that holds the filters."""

    def product(self, w: Array, x: Array) -> Array:
        rows, columns = self.spans(x.shape[1:])
        pixel, output, tap = np.ogrid[: columns.length, : columns.outputs, : columns.size]
        band = (pixel == output * columns.stride + tap - columns.before).astype(w.dtype)
        matrix = jnp.einsum("xom,lmck->lxcok", band, w).reshape(-1, columns.outputs * self.filters)
        strips = jnp.stack(taps(x, 1, rows), 2).reshape(-1, len(matrix))
        return (strips @ matrix).reshape(len(x), rows.outputs, columns.outputs, self.filters)


@dataclass(frozen=True)
class GpuDense(Dense):
    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        # XLA would add the momentum inside the product, and so split the update into two kernels.
        return lax.optimization_barrier(super().to_weights(w, x, delta))

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        if self.units > MOST_SUMMED_UNITS or w.size > MOST_SUMMED_WEIGHTS:
            return super().to_input(w, x, delta)
        # Written as a sum, so small a product becomes part of the next kernel.
        precise = delta.astype(jnp.promote_types(delta.dtype, np.float32))
        parts = [precise[:, unit, None] * w[:, unit] for unit in range(self.units)]
        return functools.reduce(lax.add, parts).reshape(x.shape).astype(x.dtype)


@dataclass(frozen=True)
class DenseBias(Bias):
    """XLA gives a sum over 32 rows or more a kernel of its own. A shorter one joins the update."""

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        parts = jnp.split(delta.astype(weights["b"].dtype), math.gcd(len(delta), 8))
        return {"b": functools.reduce(lax.add, parts).sum(0)}, delta


@dataclass(frozen=True)
class StoredRelu(Activation):
    """For an output that is stored anyway. XLA would store the input too, for the delta rule."""

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        return lax.optimization_barrier(super().forward(weights, x, mode))


@dataclass(frozen=True)
class TilePool(SlicedPool):
    """Over a few places in a row. It stores one byte for a maximum, not one for each place."""

    def route(self, delta: Array, winner: Array | None, axis: int, span: Span) -> Array:
        winner = None if winner is None else lax.optimization_barrier(winner.astype(np.int8))
        return super().route(delta, winner, axis, span)
