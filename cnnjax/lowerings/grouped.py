"""Grouped convolutions for the CPU, on (C, H, W, N) arrays."""

import functools
import operator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from cnnjax.geometry import Span, Spans
from cnnjax.layers.taps import pad_axis, taps
from cnnjax.lowerings.batch_last import Im2col, hold


@dataclass(frozen=True)
class Grouped:
    """One im2col product for each group."""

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

    def product(self, w: Array, x: Array) -> Array:
        scales = jnp.unstack(lax.collapse(hold(w), 0, 3)[..., None, None, None])
        return hold(functools.reduce(operator.add, map(operator.mul, scales, self._taps(x))))

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        delta = hold(delta)
        terms = [tap * delta for tap in self._taps(x)]
        zeros = [x.dtype.type(0)] * len(terms)
        # One pass for all the taps, which keeps the batch as its vector.
        sums = lax.reduce(terms, zeros, lambda a, b: list(map(operator.add, a, b)), (1, 2))
        return hold(jnp.stack(sums)).sum(2).reshape(w.shape)

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        """δ ⋆ rot180(W), with δ dilated by the stride and fully padded."""
        gaps = [(0, 0, 0), *((0, 0, s.stride - 1) for s in self.spans), (0, 0, 0)]
        padded = lax.pad(hold(delta), x.dtype.type(0), gaps)
        for axis, s in enumerate(self.spans, 1):
            after = s.extent - 1 + s.before + s.length - s.reach
            padded = pad_axis(padded, axis, s.extent - 1 - s.before, after)
        rows, columns = (
            Span(s.length + s.extent - 1, s.size, 1, dilation=s.dilation) for s in self.spans
        )
        return Depthwise((rows, columns)).product(w[::-1, ::-1], padded)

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
