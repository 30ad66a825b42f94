"""A step of a lowered network, and the steps that only rearrange an array."""

from dataclasses import dataclass, replace
from enum import Enum

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cnnjax.geometry import Shape
from cnnjax.layers.base import Layer, Mode, Weights
from cnnjax.lowerings.batch_last import hold, take_rows


class Layout(Enum):
    CHANNELS_LAST = "(N, H, W, C)"
    BATCH_LAST = "(C, H, W, N)"
    AS_GIVEN = "that of its input"
    AS_CHOSEN = "the one that the last form with a choice took, and else with the batch last"


@dataclass(frozen=True)
class Step:
    name: str
    """The layer whose weights the step reads."""
    layer: Layer
    shape: Shape = ()
    """Of the layer's input."""
    inputs: tuple[int, ...] = ()
    """As in a graph's node."""
    layout: Layout = Layout.CHANNELS_LAST
    own_rule: bool = False
    """jax.grad takes the step's delta rule, which is faster than what it would derive."""
    frozen: bool = False
    keep_ties: bool = False
    """Equal patches must give exactly equal outputs, since a later layer chooses among them."""

    @property
    def batch_last(self) -> bool:
        return self.layout is Layout.BATCH_LAST

    def as_form(self, layer: Layer, layout: Layout, own_rule: bool = True) -> "Step":
        return replace(self, layer=layer, layout=layout, own_rule=own_rule)

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        if not self.own_rule:
            return self.layer.forward(weights, x, mode)

        @jax.custom_vjp
        def run(weights: Weights, x: Array) -> Array:
            return self.layer.forward(weights, x, mode)

        def remember(weights: Weights, x: Array) -> tuple[Array, tuple]:
            y = self.layer.forward(weights, x, mode)
            return y, (weights, x, y)

        def rule(saved: tuple[Weights, Array, Array], delta: Array) -> tuple[Weights, Array]:
            grads, d_x = self.layer.backward(*saved, delta, mode)
            return dict.fromkeys(weights) | grads, d_x

        run.defvjp(remember, rule)
        return run(weights, x)


@dataclass(frozen=True)
class SwapLayout(Layer):
    """(N, H, W, C) to (C, H, W, N), or back."""

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        return hold(jnp.swapaxes(x, 0, -1))

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        return {}, SwapLayout().forward(weights, delta, mode)


@dataclass(frozen=True)
class SwapImages(SwapLayout):
    """Images whose size is a multiple of 1 KB all fall on a few sets of a CPU's cache.

    Spacing them out first is several times faster, once there are more than the sets can hold.
    """

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        count, height, width, channels = x.shape
        if count < 32 or height * width * channels * x.dtype.itemsize % 1024:
            return super().forward(weights, x, mode)
        spaced = hold(jnp.pad(hold(x).reshape(count, -1), ((0, 0), (0, 16))))
        channel, pixel = np.ogrid[:channels, : height * width]
        return take_rows(spaced.T, pixel * channels + channel).reshape(-1, height, width, count)


@dataclass(frozen=True)
class Regrid(Layer):
    """Reshape the two middle axes."""

    grid: Shape

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        return x.reshape(x.shape[0], *self.grid, x.shape[-1])

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        return {}, hold(delta).reshape(x.shape)
