"""A network is a list of layers. Initialising it, applying it and its delta rules are loops."""

import collections
import dataclasses
import functools
import itertools
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from cnnjax.errors import CnnjaxError, blaming, whole_number
from cnnjax.geometry import Shape, dimensions
from cnnjax.layers.base import Layer, Mode, Normal, Weights, build_layer, describe_layer
from cnnjax.lowerings import Step, lower, resolve

Params = dict[str, Weights]


def number(prefixes: Sequence[str]) -> tuple[str, ...]:
    """conv, act, conv -> conv1, act1, conv2."""
    counters: dict[str, Iterator[int]] = collections.defaultdict(lambda: itertools.count(1))
    return tuple(f"{prefix}{next(counters[prefix])}" for prefix in prefixes)


@dataclass(frozen=True, init=False)
class Network:
    """An input shape (H, W, C) and layers. It holds no arrays, and can be a static argument."""

    input_shape: Shape
    layers: tuple[Layer, ...]
    names: tuple[str, ...]
    shapes: tuple[Shape, ...] = dataclasses.field(repr=False, compare=False)
    """Each layer's input shape, then the network's output shape."""

    def __init__(
        self, input_shape: Sequence[int], layers: Sequence[Layer], names: Sequence[str] = ()
    ) -> None:
        if len(input_shape) != 3:
            raise CnnjaxError(f"the input shape must be (H, W, C), not {tuple(input_shape)}")
        shapes = [tuple(whole_number("the input shape", size) for size in input_shape)]
        names = tuple(names) or number([layer.name_prefix() for layer in layers])
        if len(set(names)) != len(layers):
            raise CnnjaxError("each layer needs a name of its own")
        for name, layer in zip(names, layers, strict=True):
            with blaming(name):
                output = layer.output_shape(shapes[-1])
                shapes.append(tuple(whole_number("each size of its output", n) for n in output))
        vars(self).update(
            input_shape=shapes[0], layers=tuple(layers), names=names, shapes=tuple(shapes)
        )

    def __iter__(self) -> Iterator[tuple[str, Layer, Shape]]:
        """Each layer's name, the layer, and its input shape."""
        return zip(self.names, self.layers, self.shapes, strict=False)

    @property
    def output_shape(self) -> Shape:
        return self.shapes[-1]

    @property
    def mixes_examples(self) -> bool:
        return any(layer.mixes_examples for layer in self.layers)

    @functools.cached_property
    def weight_shapes(self) -> dict[str, dict[str, Shape]]:
        arrays = jax.eval_shape(lambda: initial_params(self, lambda shape: jnp.zeros(shape)))
        return {name: {k: v.shape for k, v in group.items()} for name, group in arrays.items()}

    def steps(self, lowering: str, fixed_images: bool = False) -> tuple[Step, ...]:
        return lower(tuple(self), resolve(lowering), fixed_images)

    def describe(self) -> dict[str, Any]:
        layers = [{"name": name, **describe_layer(layer)} for name, layer, _ in self]
        return {"input_shape": self.input_shape, "layers": layers}

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "Network":
        layers = [dict(layer) for layer in description["layers"]]
        names = [layer.pop("name") for layer in layers]
        return cls(description["input_shape"], [build_layer(layer) for layer in layers], names)


def initial_params(net: Network, normal: Normal) -> Params:
    params = {name: layer.initial_weights(normal, shape) for name, layer, shape in net}
    return {name: weights for name, weights in params.items() if weights}


def init(net: Network, key: Array) -> Params:
    """Random float32 weights, by layer name."""
    draws = itertools.count()

    def normal(shape: Shape) -> Array:
        return jax.random.normal(jax.random.fold_in(key, next(draws)), shape, jnp.float32)

    return jax.tree.map(jnp.asarray, initial_params(net, normal))


@dataclass(frozen=True)
class Trace:
    """One forward pass, with everything that the delta rules need to walk back along it."""

    params: Params
    steps: tuple[Step, ...]
    modes: list[Mode]
    values: list[Array]
    """Each step's input, then the output."""

    @property
    def output(self) -> Array:
        return self.values[-1]

    def statistics(self) -> Params:
        """New values for the arrays that follow the data instead of a gradient."""
        updates = {
            step.name: step.layer.statistics(self.params.get(step.name, {}), x, mode)
            for step, mode, x in zip(self.steps, self.modes, self.values, strict=False)
        }
        return {name: update for name, update in updates.items() if update}

    def backward(self, delta: Array) -> tuple[Params, list[Array]]:
        """The gradient of the weights, and the derivative by each of `values`."""
        grads: Params = {name: {} for name in self.params}
        deltas = [delta]
        for index, step in reversed(list(enumerate(self.steps))):
            x, y = self.values[index : index + 2]
            weights = self.params.get(step.name, {})
            step_grads, delta = step.layer.backward(weights, x, y, delta, self.modes[index])
            grads.get(step.name, {}).update(step_grads)
            deltas.append(delta)
        return grads, deltas[::-1]


def trace(params: Params, images: Array, mode: Mode, steps: tuple[Step, ...]) -> Trace:
    modes, values = [], [images]
    for step in steps:
        modes.append(dataclasses.replace(mode, batch_last=step.batch_last, keys=_keys(step, mode)))
        values.append(step.forward(params.get(step.name, {}), values[-1], modes[-1]))
    return Trace(params, steps, modes, values)


def _keys(step: Step, mode: Mode) -> Array | None:
    """A layer's keys come from its name, so every lowering draws the same."""
    if mode.keys is None or not step.layer.random:
        return None
    salt = np.uint32(zlib.crc32(step.name.encode()))
    return jax.vmap(jax.random.fold_in, (0, None))(mode.keys, salt)


def _trace_images(
    net: Network, params: Params, images: ArrayLike, train: bool, key: Array | None, lowering: str
) -> Trace:
    x = jnp.asarray(images)
    if x.shape[-3:] != net.input_shape or x.ndim > 4:
        raise CnnjaxError(
            f"the network takes images of N×{dimensions(net.input_shape)}, "
            f"not {dimensions(x.shape)}"
        )
    x = x.reshape(-1, *net.input_shape)
    x = x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(jnp.float32)
    keys = None if key is None else jax.random.split(key, len(x))
    return trace(params, x, Mode(train, keys), net.steps(lowering))


def apply(
    net: Network,
    params: Params,
    images: ArrayLike,
    *,
    train: bool = False,
    key: Array | None = None,
    lowering: str = "lax",
) -> Array:
    """The output for a batch (N, H, W, C), or for one image.

    With `train`, dropout draws from `key` and batch norm uses the batch's own statistics.
    """
    output = _trace_images(net, params, images, train, key, lowering).output
    return output if jnp.ndim(images) == 4 else output[0]


def delta_vjp(
    net: Network,
    params: Params,
    images: ArrayLike,
    *,
    train: bool = False,
    key: Array | None = None,
    lowering: str = "lax",
) -> tuple[Array, Callable[[ArrayLike], tuple[Params, Array]]]:
    """What `jax.vjp` of `apply` returns, but from the hand-written delta rules."""
    forward = _trace_images(net, params, images, train, key, lowering)
    output = forward.output

    def back(d_output: ArrayLike) -> tuple[Params, Array]:
        grads, deltas = forward.backward(jnp.asarray(d_output, output.dtype).reshape(output.shape))
        return grads, deltas[0].reshape(jnp.shape(images))

    return output if jnp.ndim(images) == 4 else output[0], back


def update_statistics(
    net: Network, params: Params, images: ArrayLike, *, key: Array | None = None
) -> Params:
    """`params` with batch norm's running statistics moved one step towards this batch's."""
    return merge(params, _trace_images(net, params, images, True, key, "lax").statistics())


def merge(params: Params, updates: Params) -> Params:
    return {name: weights | updates.get(name, {}) for name, weights in params.items()}


def trained(net: Network, params: Mapping[str, Mapping[str, Any]]) -> Params:
    """The part of `params` that an optimizer changes."""
    return {
        name: {key: value for key, value in params[name].items() if key not in layer.untrained}
        for name, layer, _ in net
        if name in params
    }
