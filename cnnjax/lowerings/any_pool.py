"""A pool whose kind reaches the program as a number, so that one compilation serves them all."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cnnjax.geometry import Pair, Shape, Spans, Window
from cnnjax.layers.base import Layer, Mode, Weights
from cnnjax.layers.pool import Pool
from cnnjax.layers.taps import pad_axis, taps
from cnnjax.lowerings.batch_last import hold

MOST_TAPS = 9
TAPS = (2, 4)
"""The axes within a tile, once an array is cut into tiles."""


@dataclass(frozen=True)
class AnyPool(Layer):
    """For windows that tile the input. It computes every kind, which costs little beside the
    memory that it moves."""

    any_layout = True
    window: Pair

    @classmethod
    def can_be(cls, layer: Layer) -> bool:
        if type(layer) is not Pool or layer != Pool(layer.kind, layer.window):
            return False
        return math.prod(layer.geometry.size) <= MOST_TAPS

    @classmethod
    def like(cls, pool: Any) -> "AnyPool":
        return cls(pool.window)

    @staticmethod
    def choosing(pool: Any) -> Weights:
        """The numbers that make it this pool. It reads them as it would weights."""
        share = 1 / math.prod(pool.geometry.size) if pool.kind == "avg" else 1
        return {
            "max": np.bool_(pool.kind == "max"),
            "l2": np.bool_(pool.kind == "l2"),
            "share": np.float32(share),
        }

    def spans(self, shape: Shape) -> Spans:
        return Window.of(self.window, self.window, "valid").spans(shape)

    def output_shape(self, shape: Shape) -> Shape:
        return Pool("max", self.window).output_shape(shape)

    def _tiles(self, x: Array) -> Array:
        rows, columns = self.spans(x.shape[1:])
        seen = x[:, : rows.reach, : columns.reach]
        return seen.reshape(len(x), rows.outputs, rows.size, columns.outputs, columns.size, -1)

    def _taps(self, x: Array) -> list[Array]:
        """In row order."""
        rows, columns = self.spans(x.shape[1:])
        return [tap for row in taps(x, 1, rows) for tap in taps(row, 2, columns)]

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        values = self._taps(x)
        total = functools.reduce(lax.add, (jnp.where(weights["l2"], v * v, v) for v in values))
        summed = jnp.where(weights["l2"], jnp.sqrt(total), total * weights["share"].astype(x.dtype))
        return hold(jnp.where(weights["max"], functools.reduce(lax.max, values), summed))

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        values = self._taps(x)
        # `y` may have been rounded otherwise, in a loop of its own.
        top, winner = functools.reduce(lax.max, values), jnp.full(y.shape, len(values) - 1, "i4")
        for tap in reversed(range(len(values) - 1)):
            winner = jnp.where(values[tap] == top, tap, winner)
        divisor = jnp.where(weights["l2"], jnp.where(y == 0, jnp.inf, y), 1)
        scaled = hold(delta) * weights["share"].astype(x.dtype) / divisor
        winner, scaled = (jnp.expand_dims(own, TAPS) for own in hold((winner, scaled)))
        tiles = self._tiles(x)
        down, across = (lax.broadcasted_iota(jnp.int32, tiles.shape, axis) for axis in TAPS)
        reached = ~weights["max"] | (winner == down * self.window[1] + across)
        spread = jnp.where(reached, scaled * jnp.where(weights["l2"], tiles, 1), 0)
        d_x = spread.reshape(len(x), -1, y.shape[2] * self.window[1], x.shape[3])
        for axis in 1, 2:
            d_x = pad_axis(d_x, axis, 0, x.shape[axis] - d_x.shape[axis])
        return {}, d_x
