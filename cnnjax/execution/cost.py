"""What a network costs on this platform, and what follows for how it is compiled and run."""

import functools
import math
from dataclasses import dataclass

from cnnjax.layers import Conv
from cnnjax.layers.linear import Product
from cnnjax.lowerings import CACHE_BYTES, Step
from cnnjax.lowerings.batch_last import Flattened, Tiles
from cnnjax.network import Network
from cnnjax.platforms import Platform

LEAST_CHUNK, MOST_CHUNK = 2, 256
WEIGHT_PASSES = 4
"""Every chunk reads the weights and adds up their gradients, so its arrays must outweigh them."""


@dataclass(frozen=True)
class Cost:
    network: Network
    lowering: str
    steps: tuple[Step, ...]
    platform: Platform

    @functools.cached_property
    def _scratch_by_layer(self) -> list[int]:
        shapes = {name: shape for name, _, shape in self.network}
        sizes = [max(map(math.prod, self.network.shapes))]
        for step in self.steps:
            if isinstance(step.layer, Product) and hasattr(step.layer.core, "scratch"):
                filters = self.network.weight_shapes[step.name]["w"][-1]
                sizes.append(step.layer.core.scratch(shapes[step.name][2], filters))
        return [4 * size for size in sizes]

    @property
    def scratch_bytes(self) -> int:
        """The largest array that one image needs."""
        return max(self._scratch_by_layer)

    @functools.cached_property
    def weight_bytes(self) -> int:
        groups = self.network.weight_shapes.values()
        return 4 * sum(math.prod(shape) for group in groups for shape in group.values())

    @functools.cached_property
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
        fitting = CACHE_BYTES // self.scratch_bytes
        worthwhile = WEIGHT_PASSES * self.weight_bytes // sum(self._scratch_by_layer)
        return min(1 << max(fitting, worthwhile, LEAST_CHUNK).bit_length() - 1, MOST_CHUNK)

    @property
    def layers_before_heavy_weights(self) -> int:
        """Where to cut, so that few layers hold most of the weights. 0 if that gains nothing."""
        if not self.chunk or self.weight_bytes < CACHE_BYTES:
            return 0
        net, shapes = self.network, self.network.weight_shapes
        sizes = [4 * sum(map(math.prod, shapes.get(name, {}).values())) for name in net.names]
        light = [sum(sizes[:nodes]) <= self.weight_bytes / 3 for nodes in net.boundaries]
        return sum(light) - 1

    @property
    def loops_well(self) -> bool:
        """On a CPU, XLA's own convolution is many times slower inside a compiled loop."""
        cores = [s.layer.core if isinstance(s.layer, Product) else s.layer for s in self.steps]
        return self.platform.loops_convolutions or not any(isinstance(c, Conv) for c in cores)
