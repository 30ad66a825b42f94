"""Elementwise primitives and reductions, which work in whatever layout they are given."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from cnnjax.inference.onnx_export.builder import Builder, Order, Result, Sizes, Unsupported, Value

OPERATORS = {
    **{name: name.title() for name in ("add", "mul", "div", "min", "pow", "neg", "abs", "sign")},
    **{name: name.title() for name in ("exp", "log", "sqrt", "erf", "tanh", "sin", "cos")},
    **{name: name.title() for name in ("floor", "ceil")},
    **{"logistic": "Sigmoid", "add_any": "Add", "eq": "Equal", "lt": "Less", "gt": "Greater"},
    **{"le": "LessOrEqual", "ge": "GreaterOrEqual"},
}
FORMULAS: dict[str, Callable[..., str]] = {
    "ne": lambda b, x, y: b.node("Not", b.node("Equal", x, y)),
    "square": lambda b, x: b.node("Mul", x, x),
    "rsqrt": lambda b, x: b.node("Reciprocal", b.node("Sqrt", x)),
    "erfc": lambda b, x: b.node("Sub", b.constant(1, "f4"), b.node("Erf", x)),
    "expm1": lambda b, x: b.node("Sub", b.node("Exp", x), b.constant(1, "f4")),
    "log1p": lambda b, x: b.node("Log", b.node("Add", x, b.constant(1, "f4"))),
    "is_finite": lambda b, x: b.node("Less", b.node("Abs", x), b.constant(np.inf, "f4")),
    "clamp": lambda b, low, x, high: b.node("Min", b.node("Max", x, low), high),
}


def _aligned(b: Builder, shape: Sizes, *operands: Value) -> tuple[list[str], Order]:
    """The operands in the layout of the first that has the output's shape."""
    leader = next((x for x in operands if x.shape == shape and not x.is_constant), None)
    order = leader.axes if leader else ()

    def name(x: Value) -> str:
        if not (leader and x.is_constant and x.shape):
            return b.tensor(x, order if x.shape else ())
        unrepeated = x.source[tuple(slice(None if step else 1) for step in x.source.strides)]
        return b.constant(unrepeated.transpose(order))

    return list(map(name, operands)), order


def _operator(op: str, b: Builder, shape: Sizes, *operands: Value, **_: Any) -> Result:
    names, order = _aligned(b, shape, *operands)
    return b.node(op, *names), order


def _formula(formula: Callable, b: Builder, shape: Sizes, *operands: Value, **_: Any) -> Result:
    names, order = _aligned(b, shape, *operands)
    return formula(b, *names), order


def _logical(op: str, b: Builder, shape: Sizes, *operands: Value) -> Result:
    if operands[0].dtype != bool:
        raise Unsupported(f"'{op.lower()}' on the bits of integers")
    return _operator(op, b, shape, *operands)


def _subtract(b: Builder, shape: Sizes, x: Value, y: Value) -> Result:
    if y.is_constant:  # runtimes fold an Add into the convolution before it, but not a Sub
        return _operator("Add", b, shape, x, Value(np.asarray(-y.source), y.shape, y.dtype))
    return _operator("Sub", b, shape, x, y)


def _maximum(b: Builder, shape: Sizes, x: Value, y: Value) -> Result:
    if y.is_constant and not y.source.any() and x.shape == shape and x.dtype.kind == "f":
        return _operator("Relu", b, shape, x)
    return _operator("Max", b, shape, x, y)


def _power(b: Builder, shape: Sizes, x: Value, y: int) -> Result:
    return _operator("Pow", b, shape, x, Value.of(x.dtype.type(y)))


def _select(b: Builder, shape: Sizes, which: Value, *cases: Value) -> Result:
    if which.dtype != bool or cases[0].dtype == bool:
        raise Unsupported("'select_n' by number, or among booleans")
    return _operator("Where", b, shape, which, *reversed(cases))


def _convert(b: Builder, shape: Sizes, x: Value, new_dtype: np.dtype, **_: Any) -> Result:
    name, to = b.tensor(x, x.axes), helper.np_dtype_to_tensor_dtype(new_dtype)
    return name if x.dtype == new_dtype else b.node("Cast", name, to=to), x.axes


def _reduce(op: str, b: Builder, shape: Sizes, x: Value, axes: Order, **_: Any) -> Result:
    stored = b.integers(map(x.axes.index, axes))
    kept = [axis for axis in x.axes if axis not in axes]
    name = b.node(op, b.tensor(x, x.axes), stored, keepdims=0, noop_with_empty_axes=1)
    return name, tuple(map(sorted(kept).index, kept))


RULES: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_operator, op) for name, op in OPERATORS.items()},
    **{name: functools.partial(_formula, formula) for name, formula in FORMULAS.items()},
    **{name: functools.partial(_logical, name.title()) for name in ("and", "or", "xor", "not")},
    **{
        f"reduce_{name}": functools.partial(_reduce, f"Reduce{name.title()}")
        for name in ("sum", "prod", "max", "min")
    },
    "sub": _subtract,
    "max": _maximum,
    "integer_pow": _power,
    "select_n": _select,
    "convert_element_type": _convert,
}
