"""Dropout: in training, zero a random share of the units and scale up the rest."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from cnnjax.errors import CnnjaxError, check_fraction
from cnnjax.layers.base import Layer, Mode, Weights


@dataclass(frozen=True)
class Dropout(Layer):
    type_name = "dropout"
    any_layout = True
    random = True
    rate: float = 0.5

    def __post_init__(self) -> None:
        check_fraction("the dropout rate", self.rate)

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        if not mode.train or self.rate == 0:
            return x
        if mode.keys is None:
            raise CnnjaxError("dropout needs a random key when train=True")
        shape = jnp.swapaxes(x, 0, -1).shape[1:] if mode.batch_last else x.shape[1:]
        keep = jnp.float32(1 - self.rate)
        kept = jax.vmap(lambda key: jax.random.bernoulli(key, keep, shape))(mode.keys)
        kept = jnp.swapaxes(kept, 0, -1) if mode.batch_last else kept
        return jnp.where(kept, x / (1 - self.rate), 0)

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        """δ passes through the same mask."""
        return {}, self.forward(weights, delta, mode)
