"""Grouped convolutions for the CPU."""

import functools
import operator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from cnnjax.geometry import Span, Spans
from cnnjax.layers import Mode
from cnnjax.layers.taps import pad_axis, send_back, taps
from cnnjax.lowerings.batch_last import Im2col, hold
from cnnjax.lowerings.norm import sum_per_channel


@dataclass(frozen=True)
class Grouped:
    """One im2col product for each group, on (C, H, W, N) arrays."""

    spans: Spans
    groups: int

    def scratch(self, channels: int, filters: int) -> int:
        return Im2col(self.spans).scratch(channels, filters)

    def _each(self, rule: str, w: Array, *arrays: Array) -> Array:
        filters = jnp.moveaxis(w.reshape(*w.shape[:3], self.groups, -1), 3, 0)
        parts = (hold(array).reshape(self.groups, -1, *array.shape[1:]) for array in arrays)
        return jax.vmap(getattr(Im2col(self.spans), rule))(filters, *parts)

    def product(self, w: Array, x: Array) -> Array:
        return lax.collapse(self._each("product", w, x), 0, 2)

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        return jnp.moveaxis(self._each("to_weights", w, x, delta), 0, 3).reshape(w.shape)

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        return self._each("to_input", w, x, delta).reshape(x.shape)


@dataclass(frozen=True)
class Depthwise:
    """A filter for each channel: a sum of scaled, shifted copies, with no matrix product."""

    spans: Spans
    mode: Mode
    """It says the layout."""

    def _scales(self, w: Array, like: Array) -> list[Array]:
        return [self.mode.per_channel(tap, like) for tap in lax.collapse(hold(w), 0, 3)]

    def product(self, w: Array, x: Array) -> Array:
        terms = map(operator.mul, self._scales(w, x), self._taps(x))
        return hold(functools.reduce(operator.add, terms))

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        delta = hold(delta)
        sums = [sum_per_channel(tap * delta, self.mode) for tap in self._taps(x)]
        return jnp.stack(sums).reshape(w.shape)

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        rows, columns = self.spans
        if rows.stride == columns.stride == 1:
            return Depthwise((rows.mirrored(), columns.mirrored()), self.mode).product(
                w[::-1, ::-1], delta
            )
        delta, scales = hold(delta), iter(self._scales(w, x))
        strips = [
            hold(send_back([next(scales) * delta for _ in columns.offsets], 2, columns))
            for _ in rows.offsets
        ]
        return hold(send_back(strips, 1, rows))

    def _taps(self, x: Array) -> list[Array]:
        """In row order. Padding once, beforehand, keeps the loops' vectors."""
        rows, columns = self.spans
        x = pad_axis(
            pad_axis(hold(x), 1, rows.before, rows.after), 2, columns.before, columns.after
        )
        down, across = (
            Span(length, s.size, s.stride, dilation=s.dilation)
            for s, length in zip(self.spans, x.shape[1:3], strict=True)
        )
        return [tap for row in taps(hold(x), 1, down) for tap in taps(row, 2, across)]
