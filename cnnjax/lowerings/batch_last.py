"""Convolution and dense products for the CPU, as matrix products on (C, H, W, N) arrays.

With the batch in the last axis every copy is vectorised, whatever the number of channels.
"""

import functools
import itertools
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cnnjax.geometry import Pair, Span, Spans
from cnnjax.layers.taps import pad_axis, send_back, taps

# XLA's CPU loops lose their vectors when it fuses across a reshape; a barrier stops that.
hold = lax.optimization_barrier


def _shifts(span: Span, inner: int) -> list[Pair]:
    """At stride 1, the padding that turns a flat row of inputs into each tap."""
    return [
        ((span.before - offset) * inner, (span.after + offset + 1 - span.extent) * inner)
        for offset in span.offsets
    ]


def _taps(x: Array, span: Span) -> list[Array]:
    """`taps` along the middle of three axes. Flat rows stay long even when the batch is short."""
    if span.stride > 1:
        return taps(x, 1, span)
    flat = lax.collapse(x, 1)
    return [pad_axis(flat, 1, *shift) for shift in _shifts(span, x.shape[2])]


def _send_back(parts: list[Array], span: Span) -> Array:
    """The transpose of `_taps`."""
    if span.stride > 1:
        return hold(send_back(parts, 1, span))
    first, *rest = (
        pad_axis(lax.collapse(part, 1), 1, -before, -after)
        for part, (before, after) in zip(parts, _shifts(span, parts[0].shape[2]), strict=True)
    )
    return hold(sum(rest, first))


def take_rows(matrix: Array, rows: np.ndarray | Array) -> Array:
    by_row, size = lax.GatherDimensionNumbers((1,), (0,), (0,)), (1, matrix.shape[1])
    starts = rows if rows.shape[1:] == (1,) else rows.reshape(-1, 1)
    starts = starts.astype(np.int32, copy=False)
    return hold(lax.gather(hold(matrix), starts, by_row, size, mode="promise_in_bounds"))


def _expand(x: Array, span: Span, inner: int) -> Array:
    """Stack the taps of the axis that has `inner` elements after it."""
    x = x.reshape(-1, span.length, inner)
    if span.stride == 1:
        return hold(jnp.stack(_taps(x, span)))
    # One gather of whole rows compiles sooner than a stack or a loop, and writes only once.
    padded = pad_axis(x, 1, span.before, span.after)
    return take_rows(padded.reshape(-1, inner), _tap_rows(span, len(x)))


@functools.lru_cache(maxsize=256)
def _tap_rows(span: Span, count: int) -> np.ndarray:
    """Kept, since XLA reuses the forward pass's gather only if it is by the very same array."""
    tap, row, output = np.ogrid[: span.size, :count, : span.outputs]
    length = span.before + span.length + span.after
    return (tap * span.dilation + row * length + output * span.stride).astype("i4").reshape(-1, 1)


def _contract(x: Array, span: Span, inner: int) -> Array:
    """The transpose of `_expand`."""
    return _send_back(list(jnp.unstack(x.reshape(span.size, -1, span.outputs, inner))), span)


def outer(a: Array, b: Array) -> Array:
    """a·bᵀ. The right operand is repacked, so the smaller one goes there, unless it is of much
    the same size and its rows do not come in fours."""
    left, right = (own.shape[-2] * (2 if own.shape[-2] % 4 else 1) for own in (a, b))
    return a @ b.mT if left >= right else hold(b @ a.mT).mT


@dataclass(frozen=True)
class Flattened:
    """A dense layer, or a convolution whose one window is its whole input."""

    def _flatten(self, x: Array) -> Array:
        return hold(jnp.moveaxis(hold(x), 0, -2)).reshape(-1, x.shape[-1]) if x.ndim > 2 else x

    def product(self, w: Array, x: Array) -> Array:
        matrix, flat = lax.collapse(w, 0, -1), self._flatten(x)
        # Whichever operand is transposed gets copied, so transpose the smaller.
        z = hold(hold(flat.T) @ matrix).T if 4 * x.shape[-1] < w.shape[-1] else matrix.T @ flat
        return z if w.ndim == 2 else z[:, None, None]

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        return (self._flatten(x) @ lax.collapse(hold(delta), 1).T).reshape(w.shape)

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        flat = lax.collapse(w, 0, -1) @ lax.collapse(hold(delta), 1)
        return jnp.moveaxis(flat.reshape(*x.shape[1:-1], len(x), -1), -2, 0)


@dataclass(frozen=True)
class Im2col:
    """Copy each window into a column, then take one matrix product."""

    spans: Spans

    def scratch(self, channels: int, filters: int) -> int:
        """The values in the largest array that one image needs."""
        rows, columns = self.spans
        return rows.outputs * columns.outputs * max(rows.size * columns.size * channels, filters)

    def _columns(self, x: Array) -> Array:
        rows, columns = self.spans
        batch = x.shape[-1]
        windows = _expand(_expand(hold(x), columns, batch), rows, columns.outputs * batch)
        return windows.reshape(rows.size * columns.size * len(x), -1)

    def product(self, w: Array, x: Array) -> Array:
        rows, columns = self.spans
        z = hold(lax.collapse(w, 0, 3).T) @ self._columns(x)
        return z.reshape(len(z), rows.outputs, columns.outputs, -1)

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        return outer(self._columns(x), lax.collapse(hold(delta), 1)).reshape(w.shape)

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        rows, columns = self.spans
        batch = x.shape[-1]
        windows = lax.collapse(w, 0, 3) @ lax.collapse(hold(delta), 1)
        strips = _contract(windows, rows, columns.outputs * batch)
        return _contract(strips, columns, batch).reshape(x.shape)


@dataclass(frozen=True)
class Strips:
    """Copy only across the window, and add the products of its rows afterwards.

    This moves F·(C + K) values a pixel where `Im2col` moves F²·C. The row stride must be 1.
    """

    spans: Spans

    def scratch(self, channels: int, filters: int) -> int:
        rows, columns = self.spans
        return rows.length * columns.outputs * max(columns.size * channels, rows.size * filters)

    def _strips(self, x: Array) -> Array:
        return _expand(hold(x), self.spans[1], x.shape[-1]).reshape(self.spans[1].size * len(x), -1)

    def _matrix(self, w: Array) -> Array:
        """(window columns · C, window rows · K), with the rows in the mirrored window's order."""
        return jnp.moveaxis(w[::-1], 0, 2).reshape(w.shape[1] * w.shape[2], -1)

    def _spread(self, delta: Array) -> Array:
        spread = _expand(hold(delta), self.spans[0].mirrored(), delta.shape[2] * delta.shape[3])
        return spread.reshape(self.spans[0].size * len(delta), -1)

    def product(self, w: Array, x: Array) -> Array:
        rows, columns = self.spans
        partial = hold(self._matrix(w).T) @ self._strips(x)
        z = _contract(partial, self.spans[0].mirrored(), columns.outputs * x.shape[-1])
        return z.reshape(len(z), rows.outputs, columns.outputs, -1)

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        rows, columns, channels, filters = w.shape
        matrix = outer(self._strips(x), self._spread(delta))
        return jnp.moveaxis(matrix.reshape(columns, channels, rows, filters), 2, 0)[::-1]

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        strips = hold(self._matrix(w)) @ self._spread(delta)
        return _contract(strips, self.spans[1], x.shape[-1]).reshape(x.shape)


@dataclass(frozen=True)
class Tiles:
    """Compute all the outputs of one pooling tile from one wider window.

    Each filter is copied to every offset within the wider window. That adds arithmetic, but with
    few channels the cost is in copying columns, and there are far fewer. The result has the
    shape (K, positions in a tile, tiles, N), so pooling reduces long, contiguous rows.
    """

    spans: Spans
    tile: Pair

    @property
    def wide(self) -> Im2col:
        rows, columns = (s.tiled(count) for s, count in zip(self.spans, self.tile, strict=True))
        return Im2col((rows, columns))

    def scratch(self, channels: int, filters: int) -> int:
        return self.wide.scratch(channels, filters * len(self._margins()))

    def _margins(self) -> list[tuple[Pair, ...]]:
        """For each position in a tile, the zeros around a filter in the wider window."""
        by_axis = [
            [(index * span.stride, (count - 1 - index) * span.stride) for index in range(count)]
            for span, count in zip(self.spans, self.tile, strict=True)
        ]
        return list(itertools.product(*by_axis))

    def _widen(self, w: Array) -> Array:
        copies = [pad_axis(pad_axis(w, 0, *rows), 1, *columns) for rows, columns in self._margins()]
        return lax.collapse(hold(jnp.stack(copies, -1)), 3)

    def product(self, w: Array, x: Array) -> Array:
        z = self.wide.product(self._widen(w), x)
        return z.reshape(w.shape[3], len(self._margins()), -1, x.shape[-1])

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        wide = self.wide.to_weights(self._widen(w), x, lax.collapse(hold(delta), 0, 2))
        copies = wide.reshape(*wide.shape[:3], w.shape[3], -1)
        first, *rest = (
            copies[top : top + w.shape[0], left : left + w.shape[1], :, :, position]
            for position, ((top, _), (left, _)) in enumerate(self._margins())
        )
        return sum(rest, first)

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        return self.wide.to_input(self._widen(w), x, lax.collapse(hold(delta), 0, 2))
