"""A first convolution for the GPU, computed for one whole pooling window at a time."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from cnnjax.geometry import Shape, Span
from cnnjax.layers.base import Layer, Mode, Weights
from cnnjax.layers.conv import Conv
from cnnjax.layers.taps import pad_axis

ALIGNMENT = 4
"""cuBLAS's faster kernels need rows whose length is a multiple of this."""


def _take(x: Array, index: ArrayLike, axis: int) -> Array:
    return x.at[(slice(None),) * axis + (index,)].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )


@dataclass(frozen=True)
class TiledConv(Layer):
    """(N, H, W, C) to (N, pooling windows, places in a window, filters), in one product.

    A tile is the pixels behind one pooling window. The patches in it overlap, so it is smaller than
    they are. Each tile ends with a 1, which makes the bias and its gradient part of the products.
    """

    conv: Conv
    pool: Shape
    """The size of the pooling windows, which touch and do not overlap."""

    def tile_spans(self, shape: Shape) -> list[Span]:
        return [
            span.tiled(size) for span, size in zip(self.conv.spans(shape), self.pool, strict=True)
        ]

    def tile_shape(self, shape: Shape) -> Shape:
        return *(span.size for span in self.tile_spans(shape)), shape[2]

    def _corners(self) -> list[tuple[int, int]]:
        """Of each place's patch in a tile."""
        down, across = self.conv.geometry.stride
        return [(row * down, column * across) for row, column in np.ndindex(self.pool)]

    def _tiles(self, x: Array) -> Array:
        rows, columns = self.tile_spans(x.shape[1:])
        for axis, span in (1, rows), (2, columns):
            x = pad_axis(x, axis, span.before, span.after)
        _, _, width, channels = x.shape
        down, across = np.ogrid[: rows.outputs, : columns.outputs]
        starts = (down * rows.stride * width + across * columns.stride).reshape(-1, 1) * channels
        offsets = np.add.outer(
            np.arange(rows.size) * width * channels, range(columns.size * channels)
        )
        size = offsets.size
        offsets = np.resize(offsets, (size // ALIGNMENT + 1) * ALIGNMENT)
        tiles = _take(lax.collapse(x, 1), jnp.add(starts, offsets), 1).reshape(-1, len(offsets))
        return jnp.where(lax.broadcasted_iota(np.int32, tiles.shape, 1) < size, tiles, 1)

    def _matrix(self, weights: Weights, shape: Shape) -> Array:
        """For each place, the filters where its patch lies in the tile, the bias, and zeros."""
        w, tile = weights["w"], self.tile_shape(shape)
        zero = jnp.zeros(self.conv.filters, w.dtype)
        rows = jnp.vstack([lax.collapse(w, 0, 3), weights.get("b", zero), zero])
        size, taps = math.prod(tile), len(rows) - 2
        index = np.full(((size // ALIGNMENT + 1) * ALIGNMENT, math.prod(self.pool)), taps + 1)
        index[size] = taps
        for place, (top, left) in enumerate(self._corners()):
            patch = index[:size].reshape(*tile, -1)[top:, left:][: w.shape[0], : w.shape[1]]
            patch[..., place] = np.arange(taps).reshape(w.shape[:3])
        return lax.collapse(_take(rows, index, 0), 1)

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        z = self._tiles(x) @ self._matrix(weights, x.shape[1:]).astype(x.dtype)
        return z.reshape(len(x), -1, math.prod(self.pool), self.conv.filters)

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        w, tile = weights["w"], self.tile_shape(x.shape[1:])
        size, places = math.prod(tile), delta.shape[2:]
        d_matrix = (self._tiles(x).T @ delta.reshape(-1, math.prod(places))).astype(w.dtype)
        d_tile, d_bias = d_matrix[:size].reshape(*tile, *places), d_matrix[size].reshape(places)
        grads: Weights = {
            "w": sum(
                d_tile[top : top + w.shape[0], left : left + w.shape[1], :, place]
                for place, (top, left) in enumerate(self._corners())
            ),
            "b": sum(jnp.unstack(d_bias)),
        }
        d_x = self.conv.to_input(w.astype(x.dtype), x, self._as_image(delta, x.shape[1:]))
        return {name: grads[name].astype(own.dtype) for name, own in weights.items()}, d_x

    def _as_image(self, delta: Array, shape: Shape) -> Array:
        rows, columns = (span.outputs for span in self.tile_spans(shape))
        by_window = delta.reshape(len(delta), rows, columns, *self.pool, -1).swapaxes(2, 3)
        image = by_window.reshape(len(delta), rows * self.pool[0], columns * self.pool[1], -1)
        for axis, span in enumerate(self.conv.spans(shape), 1):
            image = pad_axis(image, axis, 0, span.outputs - image.shape[axis])
        return image
