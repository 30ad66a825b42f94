"""From uint8 images to a network's outputs, shared by training, evaluation and prediction."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cnnjax.config import AugmentConfig
from cnnjax.layers import Conv, Mode
from cnnjax.layers.linear import Product
from cnnjax.losses import LOSSES
from cnnjax.lowerings import Step
from cnnjax.lowerings.batch_last import Flattened, Tiles
from cnnjax.network import Network, Params, trace
from cnnjax.training.augment import views

Batch = dict[str, Any]
"""For each example: its `index` and `label` and, in training, its `weight` and random draws."""
LEAST_CHUNK = 2
CACHE_BYTES = 6_500_000
"""The CPU lowering is fastest when a chunk's largest array is about this size."""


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

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.network.steps(self.lowering, fixed_images=True)

    def inputs(self, images: Array, scaling: Scaling) -> Array:
        x = (images.astype(jnp.float32) - scaling.mean) * (1 / scaling.std)
        return x.astype(jnp.bfloat16 if self.precision == "bf16" else jnp.float32)

    def logits(self, params: Params, scaling: Scaling, images: Array) -> Array:
        x = self.inputs(jnp.concatenate(views(self.augment, images)), scaling)
        z = trace(params, x, Mode(), self.steps).output.astype(jnp.float32)
        return z.reshape(-1, len(images), z.shape[-1]).mean(0)

    def score(
        self, params: Params, scaling: Scaling, images: Array, labels: Array
    ) -> tuple[Array, Array]:
        """Each image's class probabilities and loss."""
        chunk = math.gcd(len(images), self.chunk or len(images))
        if chunk == len(images):
            z = self.logits(params, scaling, images)
        else:
            chunks = images.reshape(-1, chunk, *images.shape[1:])
            z = lax.collapse(lax.map(lambda part: self.logits(params, scaling, part), chunks), 0, 2)
        loss = LOSSES[self.loss]
        targets = jax.nn.one_hot(labels, z.shape[-1], dtype=z.dtype)
        return jax.nn.softmax(loss.log_scores(z)), loss.value(z, targets)

    @property
    def scratch_bytes(self) -> int:
        """The largest array that one image needs."""
        shapes = {name: shape for name, _, shape in self.network}
        sizes = [math.prod(shape) for shape in self.network.shapes]
        for step in self.steps:
            if isinstance(step.layer, Product) and hasattr(step.layer.core, "scratch"):
                filters = self.network.weight_shapes[step.name]["w"][-1]
                sizes.append(step.layer.core.scratch(shapes[step.name][2], filters))
        return 4 * max(sizes)

    @property
    def weight_bytes(self) -> int:
        groups = self.network.weight_shapes.values()
        return 4 * sum(math.prod(shape) for group in groups for shape in group.values())

    @property
    def multiply_adds(self) -> int:
        return max(1, sum(layer.multiply_adds(shape) for _, layer, shape in self.network))

    def is_brief(self, examples: int) -> bool:
        """Whether compiling sooner is worth a slower program, for this many examples in all."""
        cores = {type(step.layer.core) for step in self.steps if isinstance(step.layer, Product)}
        # The quicker compiler costs these two forms a tenth of their speed, and the others half.
        limit = 1.5e11 if cores == {Tiles, Flattened} else 2.5e10
        return examples * self.multiply_adds < limit

    @property
    def chunk(self) -> int | None:
        """How many images to take at a time, if fewer than all: a power of two."""
        if self.lowering != "cpu" or not self.loops_well:
            return None
        # Every chunk reads all the weights and writes their gradients, so it must outweigh them.
        fitting = max(CACHE_BYTES, self.weight_bytes) // self.scratch_bytes
        return 1 << min(max(fitting, LEAST_CHUNK).bit_length() - 1, 8)

    @property
    def loops_well(self) -> bool:
        """On a CPU, XLA's own convolution is many times slower inside a compiled loop."""
        cores = [
            step.layer.core if isinstance(step.layer, Product) else step.layer
            for step in self.steps
        ]
        return jax.default_backend() != "cpu" or not any(isinstance(c, Conv) for c in cores)
