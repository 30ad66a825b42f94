"""From uint8 images to a network's outputs, shared by training, evaluation and prediction."""

import functools
import math
from dataclasses import dataclass, field, replace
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

    @functools.cached_property
    def stages(self) -> list["Forward"]:
        """For evaluation. Layers with large images want few at a time, and layers with large
        weights want many, so a network that has both is run in two parts."""
        # With nothing left to learn, the lowering may choose other forms.
        fixed = self.network.with_frozen(len(self.network.nodes))
        layers = self.cost.layers_before_heavy_weights
        parts = fixed.split(layers) if layers else [fixed]
        return [replace(self, network=part) for part in parts]

    def prepared(self, params: Params) -> Params:
        """What the evaluation's forms would do to their weights for every chunk, done once."""
        steps = (step for stage in self.stages for step in stage.steps)
        products = (
            (s.name, s.layer.in_layout(s.batch_last)) for s in steps if isinstance(s.layer, Product)
        )
        return {
            name: {"w": core.prepare(params[name]["w"])}
            for name, core in products
            if hasattr(core, "prepare")
        }

    def logits(self, params: Params, scaling: Scaling, images: Array) -> Array:
        """As in evaluation, for a network that ends in logits or in features."""
        params = merge(params, self.prepared(params))
        z = jnp.concatenate(views(self.augment, images))
        for stage in self.stages:
            z = stage._in_chunks(params, scaling, z, is_first=stage is self.stages[0])
        return z.astype(jnp.float32).reshape(-1, len(images), *z.shape[1:]).mean(0)

    def _in_chunks(self, params: Params, scaling: Scaling, x: Array, is_first: bool) -> Array:
        def of_chunk(x: Array) -> Array:
            x = self.inputs(x, scaling) if is_first else x.reshape(-1, *self.network.input_shape)
            return trace(params, x, Mode(), self.steps).output

        chunk = math.gcd(len(x), self.cost.chunk or len(x))
        if chunk == len(x):
            return of_chunk(x)
        return lax.collapse(lax.map(of_chunk, x.reshape(-1, chunk, *x.shape[1:])), 0, 2)
