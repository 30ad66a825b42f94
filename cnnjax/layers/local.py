"""Locally connected: a convolution's window, with separate weights at each output position."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from cnnjax.geometry import Shape, Spans
from cnnjax.layers.conv import Filters
from cnnjax.layers.taps import send_back, taps


def patches(x: Array, spans: Spans) -> Array:
    """(N, H, W, C) -> (N, OH, OW, window rows, window columns, C)."""
    rows, columns = spans
    return jnp.stack(taps(jnp.stack(taps(x, 2, columns), 3), 1, rows), 3)


@dataclass(frozen=True)
class Local(Filters):
    type_name = "local"

    def weight_shapes(self, shape: Shape) -> tuple[Shape, Shape]:
        output = self.output_shape(shape)
        return (*output[:2], *self.geometry.size, shape[2], self.filters), output

    def product(self, w: Array, x: Array) -> Array:
        return jnp.einsum("nyxlmc,yxlmck->nyxk", patches(x, self.spans(x.shape[1:])), w)

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        return jnp.einsum("nyxlmc,nyxk->yxlmck", patches(x, self.spans(x.shape[1:])), delta)

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        rows, columns = self.spans(x.shape[1:])
        d_patches = jnp.einsum("nyxk,yxlmck->lmnyxc", delta, w)
        return send_back(jnp.unstack(send_back(jnp.unstack(d_patches), 2, rows)), 2, columns)
