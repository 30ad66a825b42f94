"""What every layer provides, and what it is told about the pass it takes part in."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from jax import Array

from cnnjax.errors import CnnjaxError, check_choice, unknown
from cnnjax.geometry import IntOrPair, Padding, Shape, Span, Spans, Window

Weights = dict[str, Any]
Normal = Callable[[Shape], Any]
"""Draws standard normal values of a shape, with JAX or with NumPy."""

LAYER_TYPES: dict[str, type["Layer"]] = {}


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
        return Window.of(self.window, stride, self.padding)

    def normalise_geometry(self) -> None:
        geometry = self.geometry
        vars(self).update(window=geometry.size, stride=geometry.stride, padding=geometry.padding)

    def spans(self, shape: Shape) -> Spans:
        return self.geometry.spans(shape)


def is_built_in(layer: Layer) -> bool:
    return type(layer).__module__.startswith("cnnjax.")


def layer_class(description: Mapping[str, Any]) -> type[Layer]:
    name = description.get("type")
    if not isinstance(name, str) or name not in LAYER_TYPES:
        own = "A layer of your own needs a type_name, and its module imported"
        raise CnnjaxError(f"{unknown('layer type', name, LAYER_TYPES)}. {own}")
    return LAYER_TYPES[name]


def build_layer(description: Mapping[str, Any]) -> Layer:
    """A layer from its plain form, such as {"type": "conv", "filters": 20}."""
    kind = layer_class(description)
    fields = {field.name: field for field in dataclasses.fields(kind)}
    values = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in description.items()
        if name != "type"
    }
    for name in values:
        if name not in fields and name in inspect.get_annotations(kind):
            raise CnnjaxError(f"put @dataclass(frozen=True) above the class {kind.__name__}")
        check_choice(f"{kind.type_name} field", name, fields)
    for name, field in fields.items():
        if name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise CnnjaxError(f"a {kind.type_name} layer needs '{name}'")
    return kind(**values)


def describe_layer(layer: Layer) -> dict[str, Any]:
    if LAYER_TYPES.get(layer.type_name) is not type(layer):
        raise CnnjaxError(f"give {type(layer).__name__} a type_name of its own, so it can be saved")
    return {"type": layer.type_name, **dataclasses.asdict(layer)}
