"""Grouped convolutions for the CPU."""

import functools
import operator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cnnjax.geometry import Span, Spans
from cnnjax.layers import Mode
from cnnjax.layers.taps import pad_axis, taps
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


def _phases(span: Span) -> tuple[list[int], np.ndarray]:
    """Input `stride · block + phase` gets δ from the outputs `block - shift`. These are the shifts,
    falling, and for each of them and each phase, which tap it comes through, if any."""
    lands = np.array(span.offsets) - span.before
    shifts = list(range(lands[-1] // span.stride, lands[0] // span.stride - 1, -1))
    places = np.add.outer(span.stride * np.array(shifts), np.arange(span.stride))
    return shifts, (places[..., None] == lands).astype("f4")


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
        if any(span.stride > 1 for span in self.spans):
            return self._to_strided_input(w, x, delta)
        rows, columns = (span.mirrored() for span in self.spans)
        return Depthwise((rows, columns), self.mode).product(w[::-1, ::-1], delta)

    def _to_strided_input(self, w: Array, x: Array, delta: Array) -> Array:
        """One loop for the whole input, cut into blocks of a stride's rows and columns."""
        blocks, phases = [-(-s.length // s.stride) for s in self.spans], []
        for axis, span in enumerate(self.spans, 1):
            shifts, through = _phases(span)
            spare = blocks[axis - 1] - span.outputs
            delta = pad_axis(delta, axis, shifts[0], spare - shifts[-1])
            phases.append(through)
        scales = jnp.einsum("api,bqj,ijc->abcpq", *phases, w[:, :, 0], precision="highest")
        scales = scales if self.mode.batch_last else jnp.moveaxis(scales, 2, -1)[:, :, None]
        scales, delta = hold(scales.astype(w.dtype)), hold(delta)
        lead, rows, columns = scales.shape[2:5]
        terms = (
            scales[a, b].reshape(lead, 1, rows, 1, columns, -1)
            * delta[:, a : a + blocks[0], None, b : b + blocks[1], None]
            for a, b in np.ndindex(scales.shape[:2])
        )
        whole = lax.collapse(lax.collapse(hold(functools.reduce(operator.add, terms)), 3, 5), 1, 3)
        return whole[:, : x.shape[1], : x.shape[2]]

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
