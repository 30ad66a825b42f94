"""From uint8 images to a network's outputs, shared by training, evaluation and prediction."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cnnjax.config import AugmentConfig
from cnnjax.execution.augment import views
from cnnjax.execution.cost import Cost
from cnnjax.layers import Mode
from cnnjax.layers.linear import Product
from cnnjax.lowerings import Step
from cnnjax.lowerings.batch_last import take_rows
from cnnjax.network import Network, Params, merge
from cnnjax.passes import trace
from cnnjax.platforms import Platform

Batch = dict[str, Any]
"""For each example: its `index` and `label` and, in training, its `weight` and random draws."""


class Scaling(NamedTuple):
    """A network sees (pixel − mean) / std, by channel."""

    mean: np.ndarray | Array
    std: np.ndarray | Array


@dataclass(frozen=True)
class Forward:
    """Everything static about evaluating a network."""

    network: Network
    lowering: str
    precision: str = "float32"
    loss: str = "cross_entropy"
    augment: AugmentConfig = AugmentConfig()  # noqa: RUF009 (it is frozen)
    platform: Platform = field(default_factory=Platform.current)

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.network.steps(self.lowering, fixed_images=True)

    @functools.cached_property
    def cost(self) -> Cost:
        return Cost(self.network, self.lowering, self.steps, self.platform)

    def pick(self, images: Array, index: Array) -> Array:
        if self.lowering != "cpu":
            return images.at[index].get(mode="promise_in_bounds")
        # As whole rows, since a loop over one or three channels has no vectors.
        return take_rows(lax.collapse(images, 1), index).reshape(-1, *images.shape[1:])

    def inputs(self, images: Array, scaling: Scaling) -> Array:
        if self.lowering == "cpu":  # fused with the gather that picked them, this loses its vectors
            images = lax.optimization_barrier(images)
        x = (images.astype(jnp.float32) - scaling.mean) * (1 / scaling.std)
        return x.astype(jnp.bfloat16 if self.precision == "bf16" else jnp.float32)

    def logits(self, params: Params, scaling: Scaling, images: Array) -> Array:
        """As in evaluation, for a network that ends in logits or in features."""
        # With nothing left to learn, the lowering may choose other forms.
        fixed = self.network.with_frozen(len(self.network.nodes))
        steps = fixed.steps(self.lowering, fixed_images=True)
        params = prepared(params, steps)

        def of_chunk(images: Array) -> Array:
            x = self.inputs(jnp.concatenate(views(self.augment, images)), scaling)
            z = trace(params, x, Mode(), steps).output.astype(jnp.float32)
            return z.reshape(-1, len(images), *z.shape[1:]).mean(0)

        chunk = math.gcd(len(images), self.cost.chunk or len(images))
        if chunk == len(images):
            return of_chunk(images)
        return lax.collapse(lax.map(of_chunk, images.reshape(-1, chunk, *images.shape[1:])), 0, 2)


def prepared(params: Params, steps: tuple[Step, ...]) -> Params:
    """With what a form would do to its weights for every chunk done once."""
    products = (
        (s.name, s.layer.in_layout(s.batch_last)) for s in steps if isinstance(s.layer, Product)
    )
    ready = {
        name: {"w": core.prepare(params[name]["w"])}
        for name, core in products
        if hasattr(core, "prepare")
    }
    return merge(params, ready)
