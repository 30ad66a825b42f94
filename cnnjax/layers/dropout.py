"""Dropout: in training, zero a random share of the units and scale up the rest."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cnnjax.errors import CnnjaxError, check_fraction
from cnnjax.layers.base import Layer, Mode, Weights


def _scramble(bits: Array) -> Array:
    """MurmurHash3's finaliser. On a CPU, a mask from jax.random costs as much as a small step."""
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return bits ^ bits >> 16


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
        # Units are numbered in the order H, W, C, so that both layouts drop the same ones.
        shape = jnp.swapaxes(x, 0, -1).shape if mode.batch_last else x.shape
        units = jnp.arange(math.prod(shape[1:]), dtype=np.uint32).reshape(1, *shape[1:])
        words = jax.random.key_data(mode.keys).T.reshape(-1, shape[0], *[1] * (x.ndim - 1))
        if mode.batch_last:
            units, words = units.swapaxes(0, -1), words.swapaxes(1, -1)
        draws = _scramble(_scramble(units + words[0]) ^ words[1])
        # Training hands the rate in as an array, so that one program serves every rate.
        rate = weights.get("rate", self.rate)
        kept = draws >= jnp.asarray(rate * 2.0**32, np.float32).astype(np.uint32)
        return jnp.where(kept, x * jnp.asarray(1 / (1 - rate), x.dtype), 0)

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        """δ passes through the same mask."""
        return {}, self.forward(weights, delta, mode)
