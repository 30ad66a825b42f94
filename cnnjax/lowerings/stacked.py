"""cuDNN's convolution, for trials that `vmap` may stack.

With other filters for each trial, `vmap` would make one grouped convolution, which is slow.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from cnnjax.layers.conv import Conv
from cnnjax.layers.local import patches
from cnnjax.layers.taps import send_back

MOST_PATCH_VALUES = 1 << 16
"""Of one image. A convolution with more keeps the device busy by itself."""
Bilinear = Callable[[Array, Array], Array]


def _stackable(alone: Bilinear, as_product: Bilinear | None) -> Bilinear:
    """`alone`, whose stack is one batched `as_product` or, with none, each trial by itself."""
    function = custom_vmap(alone)

    @function.def_vmap
    def stack(count: int, stacked: list[bool], *operands: Array) -> tuple[Array, bool]:
        if not all(stacked):  # that only makes the batch larger, or the filters more
            return jax.vmap(alone, [0 if own else None for own in stacked])(*operands), True
        if as_product:
            return jax.vmap(as_product)(*operands), True
        return jnp.stack(list(map(alone, *map(jnp.unstack, operands)))), True

    return function


@dataclass(frozen=True)
class StackableConv(Conv):
    """The derivatives are the transposes that jax.grad would take, which XLA gives to cuDNN."""

    def _if_small(self, x: Array, form: Bilinear) -> Bilinear | None:
        values = self.multiply_adds(x.shape[1:]) // self.filters
        return form if self.groups == 1 and values <= MOST_PATCH_VALUES else None

    def _patches(self, x: Array) -> Array:
        return lax.collapse(patches(x, self.spans(x.shape[1:])), 3)

    def product(self, w: Array, x: Array) -> Array:
        def as_product(w: Array, x: Array) -> Array:
            return self._patches(x) @ lax.collapse(w, 0, 3)

        return _stackable(super().product, self._if_small(x, as_product))(w, x)

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        like, product = jax.ShapeDtypeStruct(w.shape, w.dtype), super().product

        def alone(x: Array, delta: Array) -> Array:
            return jax.linear_transpose(lambda w: product(w, x), like)(delta)[0]

        def as_product(x: Array, delta: Array) -> Array:
            rows, deltas = (lax.collapse(part, 0, 3) for part in (self._patches(x), delta))
            return (rows.T @ deltas).reshape(like.shape)

        return _stackable(alone, self._if_small(x, as_product))(x, delta)

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        like, product = jax.ShapeDtypeStruct(x.shape, x.dtype), super().product
        rows, columns = self.spans(x.shape[1:])

        def alone(w: Array, delta: Array) -> Array:
            return jax.linear_transpose(lambda x: product(w, x), like)(delta)[0]

        def as_product(w: Array, delta: Array) -> Array:
            d_patches = jnp.tensordot(delta, w, (3, 3))
            by_row = send_back(jnp.unstack(d_patches, axis=3), 1, rows)
            return send_back(jnp.unstack(by_row, axis=3), 2, columns)

        return _stackable(alone, self._if_small(x, as_product))(w, delta)
