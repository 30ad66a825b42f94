"""Pooling over slices, which avoids reduce_window and its slow gradient, select-and-scatter."""

import functools
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cnnjax.geometry import Span
from cnnjax.layers.base import Mode, Weights
from cnnjax.layers.blur import Blur
from cnnjax.layers.pool import Pool
from cnnjax.layers.taps import pad_axis


def _padded_taps(x: Array, axis: int, span: Span, fill: float) -> list[Array]:
    """`taps`, each padded by itself, since XLA would write out a padded input that they share."""
    values = []
    for offset in span.offsets:
        places = np.arange(span.outputs) * span.stride + offset - span.before
        inside = places[(places >= 0) & (places < span.length)]
        start, end = (inside[0], inside[-1] + 1) if len(inside) else (0, 0)
        tap, before = lax.slice_in_dim(x, start, end, span.stride, axis), int(sum(places < 0))
        values.append(pad_axis(tap, axis, before, span.outputs - len(inside) - before, fill))
    return values


@dataclass(frozen=True)
class SlicedPool(Pool):
    """Rows and columns are the middle axes in both layouts, so this serves both."""

    def hold(self, x: Array) -> Array:
        return x

    def passes(self, x: Array) -> list[tuple[int, Span]]:
        return [(axis, s) for axis, s in super().passes(x) if s != Span(s.length, 1, 1)]

    def reduce(self, x: Array, largest: bool = False) -> Array:
        for axis, span in self.passes(x):
            values = _padded_taps(x, axis, span, -np.inf if largest else 0)
            x = functools.reduce(lax.max if largest else lax.add, values)
        return self.hold(x)

    def route(self, delta: Array, winner: Array | None, axis: int, span: Span) -> Array:
        delta = self.hold(delta)
        winner = None if winner is None else self.hold(winner)
        if span.size != span.stride and span.outputs > 1:
            return self.hold(super().route(delta, winner, axis, span))
        # Windows that tile the input make δ a broadcast along a new axis of taps.
        shape = (*delta.shape[: axis + 1], span.size, *delta.shape[axis + 1 :])
        tiles = jnp.broadcast_to(jnp.expand_dims(delta, axis + 1), shape)
        if winner is not None:
            tap = lax.broadcasted_iota(winner.dtype, shape, axis + 1)
            tiles = self.hold(jnp.where(jnp.expand_dims(winner, axis + 1) == tap, tiles, 0))
        joined = lax.collapse(tiles, axis, axis + 2)
        return pad_axis(joined, axis, -span.before, span.before + span.length - span.reach)


@dataclass(frozen=True)
class CpuPool(SlicedPool):
    """XLA's CPU loops lose their vectors when it fuses across a reshape; barriers stop that."""

    any_layout = True

    def hold(self, x: Array) -> Array:
        return lax.optimization_barrier(x)

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        return super().backward(weights, x, y, self.hold(delta), mode)


@dataclass(frozen=True)
class CpuBlur(Blur):
    def hold(self, x: Array) -> Array:
        return lax.optimization_barrier(x)
