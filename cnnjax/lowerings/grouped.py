"""Grouped convolutions for the CPU, on (C, H, W, N) arrays."""

import functools
import operator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from cnnjax.geometry import Spans
from cnnjax.layers.taps import send_back, taps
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

    def _taps(self, x: Array) -> list[list[Array]]:
        """By the window's row and column."""
        rows, columns = self.spans
        return [taps(row, 2, columns) for row in taps(hold(x), 1, rows)]

    def product(self, w: Array, x: Array) -> Array:
        scales = hold(w)[:, :, 0, :, None, None, None]
        terms = (
            scales[row, column] * tap
            for row, across in enumerate(self._taps(x))
            for column, tap in enumerate(across)
        )
        return hold(functools.reduce(operator.add, terms))

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        delta = hold(delta)
        sums = [(tap * delta).sum((1, 2)).sum(1) for across in self._taps(x) for tap in across]
        return jnp.stack(sums).reshape(w.shape)

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        rows, columns = self.spans
        scales, delta = hold(w)[:, :, 0, :, None, None, None], hold(delta)
        strips = [send_back([scale * delta for scale in row], 2, columns) for row in scales]
        return hold(send_back(strips, 1, rows))
