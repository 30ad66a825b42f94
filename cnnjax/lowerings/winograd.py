"""Winograd's convolution for the CPU: a 3×3 window in a quarter of the multiplications.

Each 6×6 tile of the input, read as a polynomial, is evaluated at 36 points, and so is each filter.
One matrix product at each point sums over the channels, and the outputs are interpolated back.
Both delta rules are the transposes of those same steps.
"""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cnnjax.geometry import Span, Spans
from cnnjax.layers.taps import pad_axis, taps
from cnnjax.lowerings.batch_last import hold, outer

POINTS = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])
"""The sixth is infinity. These round half as much as the textbook's 0, ±1 and ±2."""
TILE = len(POINTS) + 1
MOST_PADDED_TERMS = 2
"""A loop that pads more of its terms loses its vectors, so then the padding is done beforehand."""


def _evaluation(coefficients: int) -> np.ndarray:
    return np.vstack([np.vander(POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


INPUT_MATRIX = np.linalg.inv(_evaluation(TILE)).T
INPUT_MATRIX[abs(INPUT_MATRIX) < 1e-12] = 0  # `_mix` skips terms that are exactly zero


def _mix(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """`matrix` times the parts, along a new axis. As a sum of broadcasts it is one vector loop."""
    # Half precision would lose too much in these sums, so they are at least float32.
    dtype = jnp.promote_types(parts[0].dtype, jnp.float32)
    shape = [-1 if index == axis else 1 for index in range(parts[0].ndim + 1)]
    terms = (
        column.astype(dtype).reshape(shape) * jnp.expand_dims(part, axis)
        for column, part in zip(matrix.T, parts, strict=True)
        if column.any()
    )
    return hold(functools.reduce(operator.add, terms))


def _unmix(matrix: np.ndarray, values: Array, span: Span) -> Array:
    """The transpose of mixing a span's taps: from (A, points, B, tiles, inner) to (A · B, ...)."""
    # Each block of `stride` positions lies under its own tile and perhaps its neighbours.
    terms = []
    for shift in range(-span.before - 1, TILE):
        tap = np.arange(span.stride) + span.before + shift * span.stride
        weights = matrix.take(tap, axis=1, mode="clip") * ((tap >= 0) & (tap < span.size))
        terms += [(shift, point, row) for point, row in enumerate(weights) if row.any()]
    shifts, points, columns = zip(*terms, strict=True)
    blocks = -(-span.length // span.stride)
    spare = blocks - span.outputs
    if sum(shift > 0 or shift < spare for shift in shifts) <= MOST_PADDED_TERMS:
        pairs = zip(points, shifts, strict=True)
        parts = [pad_axis(values[:, point], 2, shift, spare - shift) for point, shift in pairs]
    else:
        padded = hold(pad_axis(values, 3, max(shifts), spare - min(shifts)))
        starts = zip(points, max(shifts) - np.array(shifts), strict=True)
        parts = [padded[:, point, :, start : start + blocks] for point, start in starts]
    inner = values.shape[4]
    flat = _mix(np.transpose(columns), parts, 3).reshape(-1, blocks * span.stride * inner)
    return hold(flat[:, : span.length * inner])


def _mix_window(matrix: np.ndarray, w: Array) -> Array:
    """`matrix` on both of the first two axes."""
    rows = _mix(matrix, jnp.unstack(lax.collapse(w, 1)), 0).reshape(len(matrix), len(w), -1)
    return _mix(matrix, jnp.unstack(rows, axis=1), 1).reshape(len(matrix), -1, *w.shape[2:])


@dataclass(frozen=True)
class Winograd:
    """For square windows of up to 5 at stride 1, on (C, H, W, N) or (N, H, W, C) arrays.

    Each place in a tile rounds differently, so equal patches need not give exactly equal outputs.
    """

    spans: Spans
    batch_last: bool
    exact_zeros: bool
    """A patch of zeros gives exactly zero, so that rounding cannot open a ReLU."""

    @property
    def _filter_matrix(self) -> np.ndarray:
        return _evaluation(self.spans[0].size)

    @property
    def _output_matrix(self) -> np.ndarray:
        return _evaluation(TILE + 1 - self.spans[0].size)

    @property
    def _output_tiles(self) -> list[Span]:
        side = self._output_matrix.shape[1]
        return [Span(span.outputs, side, side, 0, -span.outputs % side) for span in self.spans]

    @property
    def _input_tiles(self) -> list[Span]:
        return [
            Span(span.length, TILE, tiles.stride, span.before, span.after + tiles.after)
            for span, tiles in zip(self.spans, self._output_tiles, strict=True)
        ]

    @property
    def products(self) -> int:
        """For one image, channel and filter."""
        rows, columns = self._input_tiles
        return TILE**2 * rows.outputs * columns.outputs

    def scratch(self, channels: int, filters: int) -> int:
        return self.products * max(channels, filters)

    def _at_points(self, matrix: np.ndarray, x: Array, tiles: list[Span]) -> Array:
        """(points, C, tiles · N) with the batch last, and else (points, N · tiles, C)."""
        count, _, width, inner = x.shape
        down = _mix(matrix, taps(lax.collapse(hold(x), 2), 1, tiles[0]), 2)
        across = taps(down.reshape(-1, TILE, width, inner), 2, tiles[1])
        both = _mix(matrix, [tap.swapaxes(0, 1) for tap in across], 1)
        return both.reshape(TILE**2, *((count, -1) if self.batch_last else (-1, inner)))

    def _from_points(
        self, matrix: np.ndarray, values: Array, tiles: list[Span], like: Array
    ) -> Array:
        rows, columns = tiles
        count = values.shape[1] if self.batch_last else len(like)
        inner = like.shape[3] if self.batch_last else values.shape[2]
        across = _unmix(matrix, values.reshape(TILE, TILE, -1, columns.outputs, inner), columns)
        both = _unmix(matrix, across.reshape(1, TILE, count, rows.outputs, -1), rows)
        return both.reshape(count, rows.length, columns.length, inner).astype(like.dtype)

    def prepare(self, w: Array) -> Array:
        """The filters at each point. `product` takes these too, so that a loop need not redo it."""
        if w.ndim == 3:
            return w
        filters = _mix_window(self._filter_matrix, hold(w.mT if self.batch_last else w))
        return lax.collapse(filters, 0, 2)

    def _through(self, w: Array, values: Array) -> Array:
        """Sum over the third axis of `w`."""
        return self.prepare(w) @ values if self.batch_last else values @ self.prepare(w)

    def _sees_something(self, x: Array) -> Array:
        seen = hold(jnp.abs(x).max(0 if self.batch_last else 3, keepdims=True))
        for axis, span in enumerate(self.spans, 1):
            seen = functools.reduce(lax.max, taps(seen, axis, span))
        return hold(seen) != 0

    def product(self, w: Array, x: Array) -> Array:
        values = self._through(w, self._at_points(INPUT_MATRIX, x, self._input_tiles))
        z = self._from_points(self._output_matrix, values, self._output_tiles, x)
        return jnp.where(self._sees_something(x), z, 0) if self.exact_zeros else z

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        inputs = self._at_points(INPUT_MATRIX, x, self._input_tiles)
        deltas = self._at_points(self._output_matrix, delta, self._output_tiles)
        sums = outer(inputs, deltas) if self.batch_last else inputs.mT @ deltas
        return _mix_window(self._filter_matrix.T, sums.reshape(TILE, TILE, *w.shape[2:]))

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        deltas = self._at_points(self._output_matrix, delta, self._output_tiles)
        # With channels last, the forward pass has made these filters already.
        values = self._through(w.mT, deltas) if self.batch_last else deltas @ self.prepare(w).mT
        return self._from_points(INPUT_MATRIX, values, self._input_tiles, x)
