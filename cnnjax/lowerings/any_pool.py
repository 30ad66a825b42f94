"""A pool whose kind reaches the program as a number, so that one compilation serves them all."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cnnjax.layers.base import Layer, Mode, Weights
from cnnjax.layers.taps import first_tap
from cnnjax.lowerings.batch_last import hold
from cnnjax.lowerings.tiling import TAP_AXES, Tiling


@dataclass(frozen=True)
class AnyPool(Tiling, Layer):
    """For windows that tile the input. It computes every kind, which costs little beside the
    memory that it moves."""

    any_layout = True

    @classmethod
    def like(cls, pool: Any) -> "AnyPool":
        return cls(pool.window)

    @staticmethod
    def choosing(pool: Any) -> Weights:
        """The numbers that make it this pool. It reads them as it would weights."""
        share = 1 / math.prod(pool.geometry.size) if pool.kind == "avg" else 1
        return {
            "max": np.bool_(pool.kind == "max"),
            "l2": np.bool_(pool.kind == "l2"),
            "share": np.float32(share),
        }

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        values = self.taps(x)
        total = functools.reduce(lax.add, (jnp.where(weights["l2"], v * v, v) for v in values))
        summed = jnp.where(weights["l2"], jnp.sqrt(total), total * weights["share"].astype(x.dtype))
        return hold(jnp.where(weights["max"], self.largest(x), summed))

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        # `y` may have been rounded otherwise, in a loop of its own.
        winner = first_tap(self.taps(x), self.largest(x))
        divisor = jnp.where(weights["l2"], jnp.where(y == 0, jnp.inf, y), 1)
        scaled = hold(delta) * weights["share"].astype(x.dtype) / divisor
        winner, scaled = hold((winner, scaled))
        spread = jnp.expand_dims(scaled, TAP_AXES) * jnp.where(weights["l2"], self.cut(x), 1)
        return {}, self.join(jnp.where(~weights["max"] | self.is_tap(winner), spread, 0), x)
