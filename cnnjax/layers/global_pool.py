"""Global pooling: one value for each channel, whatever the image's size."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from cnnjax.errors import CnnjaxError, check_choice
from cnnjax.geometry import Shape
from cnnjax.layers.base import Layer, Mode, Weights

POSITIONS = (1, 2)
"""The rows' and columns' axes, in both layouts."""


@dataclass(frozen=True)
class GlobalPool(Layer):
    type_name = "global_pool"
    any_layout = True
    kind: str = "avg"

    def __post_init__(self) -> None:
        check_choice("global pool", self.kind, ("avg", "max"))

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 3:
            raise CnnjaxError(f"pooling needs an image, but its input is {shape[0]} flat units")
        return (shape[2],)

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        if self.kind == "avg":
            return x.mean(POSITIONS)
        return (x * _first_maximum(x)).sum(POSITIONS)

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        spread = jnp.broadcast_to(jnp.expand_dims(delta, POSITIONS), x.shape)
        if self.kind == "avg":
            return {}, spread / (x.shape[1] * x.shape[2])
        return {}, spread * _first_maximum(x)


def _first_maximum(x: Array) -> Array:
    """A mask. jnp.max would share δ among ties, where every other pool takes the first."""
    order = np.arange(x.shape[1] * x.shape[2], dtype=np.int32).reshape(*x.shape[1:3], 1)
    candidates = jnp.where(x == x.max(POSITIONS, keepdims=True), order, order.size)
    return order == candidates.min(POSITIONS, keepdims=True)
