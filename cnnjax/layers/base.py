"""What every layer provides, and what it is told about the pass it takes part in."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar

from jax import Array

from cnnjax.errors import CnnjaxError
from cnnjax.geometry import IntOrPair, Padding, Shape, Span, Spans, Window

Weights = dict[str, Any]
Normal = Callable[[Shape], Any]
"""Draws standard normal values of a shape, with JAX or with NumPy."""

LAYER_TYPES: dict[str, type["Layer"]] = {}


class Role(Enum):
    """What training does with an array."""

    WEIGHT = "trained with weight decay, and by Muon"
    OUTPUT_WEIGHT = "trained with weight decay, but not by Muon"
    BIAS = "trained without either, as a norm's scale is too"
    FROZEN = "a parameter that is not trained"
    STATISTIC = "follows the data, and is no parameter"

    @property
    def trained(self) -> bool:
        return self is Role.BIAS or self.decayed

    @property
    def decayed(self) -> bool:
        return self in (Role.WEIGHT, Role.OUTPUT_WEIGHT)


@dataclass(frozen=True)
class Mode:
    train: bool = False
    keys: Array | None = None
    """One random key for each example, so that splitting a batch changes no draw."""
    devices: str | None = None
    """The mesh axis over which the batch is spread."""
    batch_last: bool = False
    """Arrays are (C, H, W, N), not (N, H, W, C). Only layers with `any_layout` see this set."""

    def per_channel(self, values: Array, like: Array) -> Array:
        """`values`, one for each channel, shaped to broadcast against `like`."""
        return values.reshape(-1, *[1] * (like.ndim - 1)) if self.batch_last else values

    def sum_per_channel(self, x: Array) -> Array:
        if self.batch_last:
            return x.reshape(len(x), -1).sum(1)
        return x.reshape(-1, x.shape[-1]).sum(0)


@dataclass(frozen=True)
class Layer:
    """A frozen dataclass without arrays. Shapes leave out the batch; arrays have it first.

    A subclass that sets `type_name` can be listed in a model file under that name.
    """

    type_name: ClassVar[str] = "layer"
    any_layout: ClassVar[bool] = False
    """True if the rules also hold when `mode.batch_last` is set, as elementwise ones do."""
    random: ClassVar[bool] = False
    """True if the layer draws from `mode.keys`."""
    mixes_examples: ClassVar[bool] = False
    """True if, in training, an example's output depends on the rest of its batch."""
    branch_fields: ClassVar[tuple[str, ...]] = ()
    """A block's lists of layers. Each takes the block's input, and its `x` is their outputs."""

    def __init_subclass__(cls) -> None:
        if "type_name" in vars(cls):
            # A notebook may redefine a layer, or move it into a module.
            holder = LAYER_TYPES.get(cls.type_name, cls).__module__
            if holder not in (cls.__module__, "__main__") and holder in sys.modules:
                raise CnnjaxError(
                    f"{holder} and {cls.__module__} both have the type_name '{cls.type_name}'; "
                    "give each layer its own"
                )
            LAYER_TYPES[cls.type_name] = cls

    @classmethod
    def name_prefix(cls) -> str:
        return cls.type_name

    @property
    def untrained(self) -> tuple[str, ...]:
        """The names of the arrays that the optimizer leaves alone."""
        return ()

    def role(self, key: str) -> Role:
        if key in self.untrained:
            return Role.FROZEN
        return Role.WEIGHT if key == "w" else Role.BIAS

    @property
    def keeps_statistics(self) -> bool:
        return type(self).statistics is not Layer.statistics

    @property
    def branches(self) -> dict[str, tuple["Layer", ...]]:
        return {field: getattr(self, field) for field in self.branch_fields}

    def spans(self, shape: Shape) -> Spans | None:
        """The window that one unit sees of its input, if it sees more than one position."""
        if len(shape) == 3 and tuple(self.output_shape(shape))[:-1] in ((), (1, 1)):
            return Span(shape[0], shape[0], 1), Span(shape[1], shape[1], 1)
        return None

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def multiply_adds(self, shape: Shape) -> int:
        return 0

    def initial_weights(self, normal: Normal, shape: Shape) -> Weights:
        return {}

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        raise CnnjaxError(f"{type(self).__name__} has no forward method")

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        """The delta rule: from the derivative by y = forward(x), those by the weights and by x."""
        raise CnnjaxError(f"{type(self).__name__} has no delta rule: give it a backward method")

    def statistics(self, weights: Weights, x: Array, mode: Mode) -> Weights:
        """New values for untrained arrays after a training step on `x`."""
        return {}


class Sliding:
    """The geometry of a layer that has `window`, `stride` and `padding` fields."""

    window: IntOrPair
    stride: Any
    padding: Padding

    @property
    def geometry(self) -> Window:
        stride = self.window if self.stride is None else self.stride
        return Window.of(self.window, stride, self.padding, getattr(self, "dilation", 1))

    def normalise_geometry(self) -> None:
        geometry = self.geometry
        vars(self).update(window=geometry.size, stride=geometry.stride, padding=geometry.padding)

    def spans(self, shape: Shape) -> Spans:
        return self.geometry.spans(shape)


def is_built_in(layer: Layer) -> bool:
    return type(layer).__module__.startswith("cnnjax.")
