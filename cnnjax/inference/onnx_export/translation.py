"""A JAX function as ONNX nodes: trace it, work out its constants, and look up the rest."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from cnnjax.inference.onnx_export import arithmetic, movement, products
from cnnjax.inference.onnx_export.builder import Builder, Unsupported, Value, for_one, is_fixed
from cnnjax.layers.base import Layer, Mode, Weights

RULES: dict[str, Callable[..., Any]] = arithmetic.RULES | movement.RULES | products.RULES
"""By primitive. A rule takes the builder, the output's shape, the operands and the parameters.

It returns the output's name and the order of its axes or, for several outputs, a list of those.
"""
CALLS = {
    **dict.fromkeys(("jit", "pjit", "remat2", "checkpoint"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}
IDENTITIES = {"stop_gradient", "copy", "optimization_barrier"}
DTYPES = {"float32", "int32", "int64", "uint8", "bool"}


def translate_layer(builder: Builder, layer: Layer, weights: Weights, xs: list[Value]) -> Value:
    def forward(weights: Weights, *xs: Array) -> Array:
        x: Any = xs if xs[1:] else xs[0]
        return layer.forward(weights, x, Mode())

    def one_by_one(weights: Weights, *xs: Array) -> Array:
        return jax.vmap(lambda *ones: forward(weights, *(x[None] for x in ones))[0])(*xs)

    constants = jax.tree.map(Value.of, weights)
    try:
        return translate(builder, forward, constants, *xs)
    except (TypeError, jax.errors.InconclusiveDimensionOperation):
        # The batch's size is a symbol, and such code as len(x) needs a number.
        return translate(builder, one_by_one, constants, *xs)


def translate(builder: Builder, function: Callable[..., Array], *arguments: Any) -> Value:
    """`function` of trees of values."""
    types = jax.tree.map(lambda value: jax.ShapeDtypeStruct(value.shape, value.dtype), arguments)
    return _walk(builder, jax.make_jaxpr(function)(*types), jax.tree.leaves(arguments))[0]


def _walk(builder: Builder, program: Any, arguments: Sequence[Value]) -> list[Value]:
    closed = program if isinstance(program, ClosedJaxpr) else ClosedJaxpr(program, ())
    jaxpr = closed.jaxpr
    known = dict(zip(jaxpr.invars, arguments, strict=True))
    known.update(zip(jaxpr.constvars, map(_constant, closed.consts), strict=True))

    def read(atom: Any) -> Value:
        if isinstance(atom, Literal):
            return Value.of(np.asarray(atom.val, atom.aval.dtype))  # type: ignore[attr-defined]
        return known[atom]

    for equation in jaxpr.eqns:
        results = _apply(builder, equation, list(map(read, equation.invars)))
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _constant(array: Any) -> Value:
    if jax.dtypes.issubdtype(jax.typeof(array).dtype, jax.dtypes.prng_key):
        raise Unsupported("random numbers")
    return Value.of(np.asarray(array, jax.typeof(array).dtype))


def _apply(builder: Builder, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
    primitive, params = equation.primitive, equation.params
    outputs: list[Any] = [variable.aval for variable in equation.outvars]
    if primitive.name in CALLS:
        return _walk(builder, params[CALLS[primitive.name]], operands)
    if primitive.name in IDENTITIES:
        return operands
    if outputs and all(operand.is_constant for operand in operands):
        if primitive.name == "broadcast_in_dim":
            return [_broadcast(operands[0], outputs[0].shape, params["broadcast_dimensions"])]
        sizes = [size for array in operands + outputs for size in array.shape]
        if is_fixed(*sizes) and primitive.name != "dim_as_value":
            folded = primitive.bind(*(operand.source for operand in operands), **params)
            return list(map(_constant, jax.tree.leaves(folded)))
    if primitive.name not in RULES:
        raise Unsupported(f"the operation '{primitive.name}'")
    if others := {str(output.dtype) for output in outputs} - DTYPES:
        raise Unsupported(f"'{primitive.name}' in {min(others)}")
    results = RULES[primitive.name](builder, outputs[0].shape, *operands, **params)
    results = results if primitive.multiple_results else [results]
    return [
        Value(name, output.shape, output.dtype, tuple(order))
        for (name, order), output in zip(results, outputs, strict=True)
    ]


def _broadcast(value: Value, shape: tuple[Any, ...], kept: Sequence[int]) -> Value:
    """As a view, which takes no room in the file where ONNX broadcasts by itself."""
    new = [axis for axis in range(len(shape)) if axis not in kept]
    array = np.broadcast_to(np.expand_dims(value.source, new), for_one(shape))
    return Value(array, shape, value.dtype)
