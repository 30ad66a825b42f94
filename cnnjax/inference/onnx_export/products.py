"""Convolutions, matrix products and pools."""

import functools
import math
from collections.abc import Callable
from typing import Any

from cnnjax.geometry import Span
from cnnjax.inference.onnx_export.builder import (
    Builder,
    Result,
    Sizes,
    Unsupported,
    Value,
    is_fixed,
)


def _convolve(b: Builder, shape: Sizes, x: Value, w: Value, **params: Any) -> Result:
    before, after = zip(*params["padding"], strict=True)
    if max(*params["lhs_dilation"], params["batch_group_count"]) > 1 or min(before + after) < 0:
        raise Unsupported("a transposed, cropping or batch-grouped 'conv_general_dilated'")
    # JAX lists each array's axes in just the order that ONNX stores them in.
    x_order, w_order, output_order = params["dimension_numbers"]
    name = b.node(
        "Conv",
        b.tensor(x, x_order),
        b.tensor(w, w_order),
        kernel_shape=[w.shape[axis] for axis in w_order[2:]],
        strides=params["window_strides"],
        pads=before + after,
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return name, output_order


def _multiply(b: Builder, shape: Sizes, x: Value, y: Value, **params: Any) -> Result:
    summed, shared = params["dimension_numbers"]

    def matrices(side: int, value: Value) -> str:
        free = [at for at in range(len(value.shape)) if at not in (*summed[side], *shared[side])]
        rows, columns = (summed[side], free) if side else (free, summed[side])
        groups = [*([axis] for axis in shared[side]), rows, columns]
        order = [axis for group in groups for axis in group]
        sizes = tuple(math.prod(value.shape[axis] for axis in group) for group in groups)
        name = b.tensor(value, order)
        return name if len(rows) == len(columns) == 1 else b.reshape(name, sizes)

    name = b.node("MatMul", matrices(0, x), matrices(1, y))
    plain = len(x.shape) == len(y.shape) == 2 and len(summed[0]) == 1 and not shared[0]
    return name if plain else b.reshape(name, shape), ()


def _pool(kind: str, b: Builder, shape: Sizes, x: Value, **params: Any) -> Result:
    windows = zip(params["window_dimensions"], params["window_strides"], strict=True)
    spans = [
        Span(length, *window, *padding)
        for length, window, padding in zip(x.shape, windows, params["padding"], strict=True)
    ]
    pooled = [axis for axis, span in enumerate(spans) if span != Span(span.length, 1, 1)]
    if max(*params["base_dilation"], *params["window_dilation"]) > 1:
        raise Unsupported(f"a dilated 'reduce_window_{kind}'")
    if len(pooled) > 3 or not is_fixed(*(x.shape[axis] for axis in pooled)):
        raise Unsupported(f"'reduce_window_{kind}' across the batch")
    if not pooled:
        return b.tensor(x, x.axes), x.axes
    if len(shape) == 4 and set(pooled) <= {1, 2}:
        return _pool_planes(kind, b, b.tensor(x, (0, 3, 1, 2)), spans[1:3]), (0, 3, 1, 2)
    others = [axis for axis in range(len(shape)) if axis not in pooled]
    order, count = (*others, *pooled), math.prod(shape[axis] for axis in others)
    planes = b.reshape(b.tensor(x, order), (count, 1, *(x.shape[axis] for axis in pooled)))
    name = _pool_planes(kind, b, planes, [spans[axis] for axis in pooled])
    return b.reshape(name, tuple(shape[axis] for axis in order)), order


def _pool_planes(kind: str, b: Builder, name: str, spans: list[Span]) -> str:
    sizes = [span.size for span in spans]
    # Runtimes refuse padding as wide as the window, so what no window reaches is left out.
    after = [max(span.reach - span.before - span.length, 0) for span in spans]
    pads = [span.before for span in spans] + after
    cropped = any(min(span.before, span.after) < 0 for span in spans)
    if cropped or any(pad >= size for pad, size in zip(pads, sizes * 2, strict=True)):
        raise Unsupported(f"'reduce_window_{kind}' with padding below 0 or as wide as its window")
    window = {"kernel_shape": sizes, "strides": [span.stride for span in spans], "pads": pads}
    if kind == "max":
        return b.node("MaxPool", name, **window)
    mean = b.node("AveragePool", name, count_include_pad=1, **window)
    return b.node("Mul", mean, b.constant(math.prod(sizes), "f4"))


RULES: dict[str, Callable[..., Any]] = {
    "conv_general_dilated": _convolve,
    "dot_general": _multiply,
    "reduce_window_max": functools.partial(_pool, "max"),
    "reduce_window_sum": functools.partial(_pool, "sum"),
}
