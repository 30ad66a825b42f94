"""What convolution, locally connected and dense layers share: a linear product plus a bias."""

import math
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from jax import Array

from cnnjax.errors import check_choice, check_flag
from cnnjax.geometry import Shape
from cnnjax.layers.base import Layer, Mode, Normal, Role, Weights


class Core(Protocol):
    """A product that is linear in `w` and in `x`, with its two delta rules."""

    def product(self, w: Array, x: Array) -> Array: ...

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array: ...

    def to_input(self, w: Array, x: Array, delta: Array) -> Array: ...


@dataclass(frozen=True)
class Product(Layer):
    core: Core
    channels_last: Core | None = None
    """For (N, H, W, C) arrays, if `core` is only for the other layout."""
    any_layout = True

    def in_layout(self, batch_last: bool) -> Core:
        return self.core if batch_last else self.channels_last or self.core

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        return self.in_layout(mode.batch_last).product(weights["w"].astype(x.dtype), x)

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        w, core = weights["w"].astype(x.dtype), self.in_layout(mode.batch_last)
        d_w = core.to_weights(w, x, delta).astype(weights["w"].dtype)
        return {"w": d_w}, core.to_input(w, x, delta)


@dataclass(frozen=True)
class Bias(Layer):
    any_layout = True

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        return (x + mode.per_channel(weights["b"], x)).astype(x.dtype)

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        b = weights["b"]
        precise = delta.astype(b.dtype)
        return {"b": mode.sum_per_channel(precise) if b.ndim == 1 else precise.sum(0)}, delta


@dataclass(frozen=True)
class Linear(Layer):
    """Subclasses give the weights' shape and the three methods of a `Core`."""

    bias: bool = field(default=True, kw_only=True)
    init: str = field(default="he", kw_only=True)
    frozen: bool = field(default=False, kw_only=True)
    """Keep `w` as it was initialised. The bias still learns."""

    def __post_init__(self) -> None:
        check_flag("bias", self.bias)
        check_flag("frozen", self.frozen)
        check_choice("init", self.init, self.inits())

    def inits(self) -> tuple[str, ...]:
        return "he", "lecun", "nielsen", "zeros"

    def role(self, key: str) -> Role:
        return Role.FROZEN if self.frozen and key == "w" else super().role(key)

    def weight_shapes(self, shape: Shape) -> tuple[Shape, Shape]:
        """The shapes of `w` and `b`."""
        raise NotImplementedError

    def fan_in(self, shape: Shape) -> int:
        w, b = self.weight_shapes(shape)
        return math.prod(w) // math.prod(b)

    def multiply_adds(self, shape: Shape) -> int:
        return math.prod(self.output_shape(shape)) * self.fan_in(shape)

    def initial_weights(self, normal: Normal, shape: Shape) -> Weights:
        w_shape, b_shape = self.weight_shapes(shape)
        if self.init == "nielsen":
            # For filters, his fan-out is the count after 2×2 pooling.
            fan_out = w_shape[-1] * (math.prod(w_shape[-4:-2]) / 4 if len(w_shape) > 2 else 1)
            variance = 1 / fan_out
        else:
            variance = {"he": 2, "zeros": 0}.get(self.init, 1) / self.fan_in(shape)
        w = normal(w_shape) * math.sqrt(variance)
        if not self.bias:
            return {"w": w}
        return {"w": w, "b": normal(b_shape) if self.init == "nielsen" else np.zeros(b_shape, "f4")}

    def product(self, w: Array, x: Array) -> Array:
        raise NotImplementedError

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        raise NotImplementedError

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        raise NotImplementedError

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        z = Product(self).forward(weights, x, mode)
        return Bias().forward(weights, z, mode) if self.bias else z

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        grads, d_x = Product(self).backward(weights, x, y, delta, mode)
        if self.bias:
            grads |= Bias().backward(weights, y, y, delta, mode)[0]
        return grads, d_x
