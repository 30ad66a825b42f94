"""Elementwise activations, each beside its derivative."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from cnnjax.errors import check_choice
from cnnjax.layers.base import Layer, Mode, Weights


class Function(NamedTuple):
    value: Callable[[Array], Array]
    backward: Callable[[Array, Array, Array], Array]
    """From z, a = value(z) and the derivative by a, the derivative by z."""
    monotonic: bool = True


def _gelu_backward(z: Array, a: Array, delta: Array) -> Array:
    density = jnp.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    return delta * ((1 + lax.erf(z / math.sqrt(2))) / 2 + z * density)


ACTIVATIONS = {
    "relu": Function(jax.nn.relu, lambda z, a, delta: jnp.where(a > 0, delta, 0)),
    "sigmoid": Function(jax.nn.sigmoid, lambda z, a, delta: delta * a * (1 - a)),
    "tanh": Function(jnp.tanh, lambda z, a, delta: delta * (1 - a * a)),
    "gelu": Function(functools.partial(jax.nn.gelu, approximate=False), _gelu_backward, False),
}


@dataclass(frozen=True)
class Activation(Layer):
    type_name = "activation"
    any_layout = True
    kind: str = "relu"

    def __post_init__(self) -> None:
        check_choice("activation", self.kind, ACTIVATIONS)

    @classmethod
    def name_prefix(cls) -> str:
        return "act"

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        return ACTIVATIONS[self.kind].value(x)

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        return {}, ACTIVATIONS[self.kind].backward(x, y, delta)
