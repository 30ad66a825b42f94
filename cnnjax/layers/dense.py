"""Fully connected: z = aW + b, on the input flattened in the order H, W, C."""

import math
from dataclasses import dataclass

from jax import Array, lax

from cnnjax.errors import whole_number
from cnnjax.geometry import Shape
from cnnjax.layers.linear import Linear


@dataclass(frozen=True)
class Dense(Linear):
    type_name = "dense"
    units: int

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(units=whole_number("units", self.units))

    @classmethod
    def name_prefix(cls) -> str:
        return "fc"

    def output_shape(self, shape: Shape) -> Shape:
        return (self.units,)

    def weight_shapes(self, shape: Shape) -> tuple[Shape, Shape]:
        return (math.prod(shape), self.units), (self.units,)

    def product(self, w: Array, x: Array) -> Array:
        return lax.collapse(x, 1) @ w

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        return lax.collapse(x, 1).T @ delta

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        return (delta @ w.T).reshape(x.shape)
