"""An ONNX graph as it grows, and the arrays that flow through it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from cnnjax.errors import CnnjaxError

MAX_BYTES = 2**31 - 2**24
"""Protobuf's limit, less room for the nodes."""

Sizes = tuple[Any, ...]
"""A shape in which a size may be a multiple of the batch's, which is a symbol."""
Order = tuple[int, ...]
Result = tuple[str, Order]
"""A tensor's name, and the order of its axes."""


class Unsupported(Exception):
    """Names an operation that has no translation."""


@dataclass(frozen=True)
class Value:
    source: Any
    """A tensor's name, or a constant array, which holds one row for a whole batch."""
    shape: Sizes
    dtype: np.dtype
    order: Order = ()
    """How the tensor is transposed, if it is. Images stay in ONNX's layout between layers."""

    @classmethod
    def of(cls, array: Any) -> "Value":
        array = np.asarray(array)
        return cls(array, array.shape, array.dtype)

    @property
    def is_constant(self) -> bool:
        return not isinstance(self.source, str)

    @property
    def axes(self) -> Order:
        return self.order or tuple(range(len(self.shape)))


def is_fixed(*sizes: Any) -> bool:
    return not any(map(jax.export.is_symbolic_dim, sizes))


def for_one(shape: Sizes) -> tuple[int, ...]:
    """With 1 in place of each size that depends on the batch."""
    return tuple(size if is_fixed(size) else 1 for size in shape)


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise CnnjaxError(
            f"an ONNX file holds at most 2 GB, and this model needs {size / 2**30:.1f} GB or more; "
            "export a folder or a .safetensors file instead"
        )


class Builder:
    def __init__(self, images: str) -> None:
        self.images = images
        (self.batch,) = jax.export.symbolic_shape("n")
        self.scope = "input"
        """The layer after which new nodes are named."""
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.size = 0
        self.transposed: dict[tuple[str, Order], str] = {}

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.scope}/{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, array: Any, dtype: Any = None) -> str:
        array, name = np.asarray(array, dtype), f"{self.scope}/constant_{len(self.constants)}"
        self.size += array.nbytes
        check_size(self.size)
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def integers(self, values: Iterable[int]) -> str:
        return self.constant(list(values), "i8")

    def tensor(self, value: Value, order: Sequence[int] = ()) -> str:
        """The name of the whole value, with its axes in this order, or else in their own."""
        order = tuple(order or range(len(value.shape)))
        if value.is_constant:
            name = self.constant(value.source.transpose(order))
            shape = tuple(value.shape[axis] for axis in order)
            return name if is_fixed(*shape) else self.expand(name, shape)
        if order == value.axes:
            return value.source
        if (key := (value.source, tuple(map(value.axes.index, order)))) not in self.transposed:
            self.transposed[key] = self.node("Transpose", value.source, perm=key[1])
        return self.transposed[key]

    def reshape(self, name: str, shape: Sizes) -> str:
        sizes = [size if is_fixed(size) else -1 for size in shape]
        if sizes.count(-1) > 1:
            raise Unsupported("an array with two batch axes")
        return self.node("Reshape", name, self.integers(sizes))

    def expand(self, name: str, shape: Sizes) -> str:
        def size_of(size: Any) -> str:
            if is_fixed(size):
                return self.integers([size])
            times, rest = divmod(size, self.batch)
            if not is_fixed(times, rest) or rest:
                raise Unsupported(f"an axis of size {size}")
            batch = self.node("Shape", self.images, end=1)
            return self.node("Mul", batch, self.integers([times]))

        return self.node("Expand", name, self.node("Concat", *map(size_of, shape), axis=0))
