"""A window along one axis, as shifted slices, and the sum that sends values back along them."""

import functools
import operator
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from cnnjax.geometry import Span


def pad_axis(x: Array, axis: int, before: int, after: int, fill: float = 0) -> Array:
    """Pad one axis. A negative amount crops."""
    if before == after == 0:
        return x
    # XLA's CPU loops take no negative padding, so that is a slice.
    edges = [(0, 0, 0)] * x.ndim
    edges[axis] = max(before, 0), max(after, 0), 0
    x = lax.pad(x, x.dtype.type(fill), edges) if max(before, after) > 0 else x
    return lax.slice_in_dim(x, max(-before, 0), x.shape[axis] + min(after, 0), axis=axis)


def taps(x: Array, axis: int, span: Span, fill: float = 0) -> list[Array]:
    """For each position in the window, the value that every output finds there."""
    x = pad_axis(x, axis, span.before, span.after, fill)
    length = span.reach - span.extent + 1
    return [lax.slice_in_dim(x, at, at + length, span.stride, axis) for at in span.offsets]


def first_tap(values: Sequence[Array], wanted: Array) -> Array:
    """For each output, the first of its taps that holds the wanted value."""
    found = jnp.full(wanted.shape, len(values) - 1, jnp.int32)
    for tap in reversed(range(len(values) - 1)):
        found = jnp.where(values[tap] == wanted, tap, found)
    return found


def send_back(parts: Sequence[Array], axis: int, span: Span) -> Array:
    """The transpose of `taps`: each input position gets the sum of the parts that came from it."""
    # Taps that are a stride apart land on the same comb of positions. Adding within each comb,
    # then interleaving the combs, needs no scatter and no padding between elements.
    teeth = -(-span.reach // span.stride)
    spare = teeth - span.outputs
    combs = []
    for phase in range(span.stride):
        shifted = [
            pad_axis(part, axis, offset // span.stride, spare - offset // span.stride)
            for offset, part in zip(span.offsets, parts, strict=True)
            if offset % span.stride == phase
        ]
        skipped = [] if shifted else [pad_axis(jnp.zeros_like(parts[0]), axis, 0, spare)]
        combs.append(functools.reduce(operator.add, shifted + skipped))
    woven = lax.collapse(jnp.stack(combs, axis + 1), axis, axis + 2)
    return pad_axis(woven, axis, -span.before, span.before + span.length - teeth * span.stride)
