"""Pooling windows that tile their input, so that δ goes back in one pass. For either layout."""

import functools
import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cnnjax.geometry import Pair, Shape, Spans, Window
from cnnjax.layers.base import Layer
from cnnjax.layers.pool import Pool
from cnnjax.layers.taps import pad_axis, taps

MOST_TAPS = 9
TAP_AXES = (2, 4)
"""The axes within a tile, once an array is cut into tiles."""


def tiles_its_input(layer: Layer) -> bool:
    if type(layer) is not Pool or layer != Pool(layer.kind, layer.window):
        return False
    return math.prod(layer.geometry.size) <= MOST_TAPS


@dataclass(frozen=True)
class Tiling:
    window: Pair = (2, 2)

    def spans(self, shape: Shape) -> Spans:
        return Window.of(self.window, self.window, "valid").spans(shape)

    def output_shape(self, shape: Shape) -> Shape:
        return Pool("max", self.window).output_shape(shape)

    def taps(self, x: Array) -> list[Array]:
        """In row order."""
        rows, columns = self.spans(x.shape[1:])
        return [tap for row in taps(x, 1, rows) for tap in taps(row, 2, columns)]

    def largest(self, x: Array) -> Array:
        return functools.reduce(lax.max, self.taps(x))

    def cut(self, x: Array) -> Array:
        rows, columns = self.spans(x.shape[1:])
        seen = x[:, : rows.reach, : columns.reach]
        return seen.reshape(len(x), rows.outputs, rows.size, columns.outputs, columns.size, -1)

    def is_tap(self, tap: Array) -> Array:
        """In the shape of tiles, whether each place is the given tap of its tile."""
        places = np.arange(math.prod(self.window), dtype="i4").reshape(self.window[0], 1, -1, 1)
        return jnp.expand_dims(tap, TAP_AXES) == places[None, None]

    def join(self, tiles: Array, like: Array) -> Array:
        """The transpose of `cut`."""
        x = lax.collapse(lax.collapse(tiles, 3, 5), 1, 3)
        for axis in 1, 2:
            x = pad_axis(x, axis, 0, like.shape[axis] - x.shape[axis])
        return x
