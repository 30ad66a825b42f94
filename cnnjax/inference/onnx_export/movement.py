"""Primitives that only move values: reshaping, slicing, joining and padding."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from cnnjax.inference.onnx_export.builder import (
    Builder,
    Order,
    Result,
    Sizes,
    Unsupported,
    Value,
    for_one,
    is_fixed,
)

BEFORE_START = -(2**62)
"""The end of a backward slice that reaches the first element."""


def _reshape(b: Builder, shape: Sizes, x: Value, **_: Any) -> Result:
    return b.reshape(b.tensor(x), shape), ()


def _reshape_in_order(b: Builder, shape: Sizes, x: Value, dimensions: Any, **_: Any) -> Result:
    return b.reshape(b.tensor(x, dimensions or ()), shape), ()


def _transpose(b: Builder, shape: Sizes, x: Value, permutation: Order) -> Result:
    return b.tensor(x, x.axes), tuple(map(permutation.index, x.axes))


def _broadcast(b: Builder, output: Sizes, /, x: Value, **params: Any) -> Result:
    sizes = dict(zip(params["broadcast_dimensions"], x.shape, strict=True))
    unrepeated = tuple(sizes.get(axis, 1) for axis in range(len(output)))
    name = b.reshape(b.tensor(x), unrepeated)
    return name if unrepeated == output else b.expand(name, output), ()


def _cut(b: Builder, x: Value, cuts: dict[int, tuple[Any, Any, int]]) -> Result:
    """By axis, the start, end and step."""
    cuts = {axis: cut for axis, cut in cuts.items() if cut != (0, x.shape[axis], 1)}
    name = b.tensor(x, x.axes)
    if not cuts:
        return name, x.axes
    if not is_fixed(*(x.shape[axis] for axis in cuts)):
        raise Unsupported("a slice of the batch")
    starts, ends, steps = zip(*cuts.values(), strict=True)
    inputs = map(b.integers, (starts, ends, list(map(x.axes.index, cuts)), steps))
    return b.node("Slice", name, *inputs), x.axes


def _slice(b: Builder, shape: Sizes, x: Value, **params: Any) -> Result:
    steps = params["strides"] or [1] * len(shape)
    cuts = zip(params["start_indices"], params["limit_indices"], steps, strict=True)
    return _cut(b, x, dict(enumerate(cuts)))


def _dynamic_slice(b: Builder, shape: Sizes, x: Value, *corner: Value, **_: Any) -> Result:
    if not all(start.is_constant for start in corner):
        raise Unsupported("'dynamic_slice' at a place that depends on the image")
    cuts = {}
    for axis, (start, size) in enumerate(zip(corner, shape, strict=True)):
        if size != x.shape[axis]:
            first = int(np.clip(start.source, 0, for_one(x.shape)[axis] - for_one(shape)[axis]))
            cuts[axis] = first, first + size, 1
    return _cut(b, x, cuts)


def _reverse(b: Builder, shape: Sizes, x: Value, dimensions: Order) -> Result:
    return _cut(b, x, dict.fromkeys(dimensions, (-1, BEFORE_START, -1)))


def _split(b: Builder, shape: Sizes, x: Value, sizes: Sizes, axis: int) -> list[Result]:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [_cut(b, x, {axis: (start, end, 1)}) for start, end in edges]


def _concatenate(b: Builder, shape: Sizes, *xs: Value, dimension: int) -> Result:
    order = next((x for x in xs if not x.is_constant), xs[0]).axes
    return b.node("Concat", *(b.tensor(x, order) for x in xs), axis=order.index(dimension)), order


def _stack(b: Builder, shape: Sizes, *xs: Value, axis: int) -> Result:
    at = b.integers([axis])
    return b.node("Concat", *(b.node("Unsqueeze", b.tensor(x), at) for x in xs), axis=axis), ()


def _tile(b: Builder, shape: Sizes, x: Value, reps: Sizes) -> Result:
    if not is_fixed(*reps):
        raise Unsupported("'tile' along the batch")
    return b.node("Tile", b.tensor(x, x.axes), b.integers(reps[at] for at in x.axes)), x.axes


def _pad(b: Builder, shape: Sizes, x: Value, fill: Value, padding_config: Sequence) -> Result:
    before, after, between = zip(*(padding_config[axis] for axis in x.axes), strict=True)
    if any(between) or not is_fixed(*before, *after):
        raise Unsupported("'pad' between elements")
    return b.node("Pad", b.tensor(x, x.axes), b.integers(before + after), b.tensor(fill)), x.axes


def _gather(b: Builder, shape: Sizes, x: Value, indices: Value, **params: Any) -> Result:
    """Indexing that treats every example alike. Applied to their numbers, it lists the units."""
    sizes, numbers = params["slice_sizes"], params["dimension_numbers"]
    whole_batch = sizes[0] == x.shape[0] and numbers.offset_dims[:1] == (0,)
    fixed = is_fixed(*x.shape[1:], *shape[1:], *indices.shape) and not is_fixed(shape[0])
    if not (indices.is_constant and whole_batch and fixed):
        raise Unsupported("'gather' at places that depend on the image or the batch")
    units = np.arange(math.prod(x.shape[1:]), dtype="i4").reshape(for_one(x.shape))
    picked = np.asarray(
        lax.gather(
            units, indices.source, numbers, for_one(sizes), mode=params["mode"], fill_value=-1
        )
    )
    if picked.min() < 0:
        raise Unsupported("'gather' beyond an array's end")
    flat = b.reshape(b.tensor(x), (x.shape[0], units.size))
    return b.node("Gather", flat, b.constant(picked[0]), axis=1), ()


RULES: dict[str, Callable[..., Any]] = {
    "reshape": _reshape_in_order,
    "squeeze": _reshape,
    "transpose": _transpose,
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "rev": _reverse,
    "split": _split,
    "concatenate": _concatenate,
    "stack": _stack,
    "tile": _tile,
    "pad": _pad,
    "gather": _gather,
}
