"""A network, and the pure functions that initialise it, apply it and walk back through it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cnnjax.errors import CnnjaxError, whole_number
from cnnjax.geometry import Shape, dimensions
from cnnjax.graph import Node, connect, in_order, number
from cnnjax.layers.base import Layer, Mode, Normal, Role
from cnnjax.layers.descriptions import Description, build_layer, describe_layer, every_layer
from cnnjax.lowerings import Step, lower, resolve
from cnnjax.passes import Params, Trace, trace


@dataclass(frozen=True, init=False)
class Network:
    """An input shape (H, W, C) and layers. It holds no arrays, and can be a static argument."""

    input_shape: Shape
    layers: tuple[Layer, ...]
    names: tuple[str, ...]
    """Of every layer as it runs, those inside blocks included."""
    frozen: int
    """This many of those come first and do not learn: they always run as in evaluation."""
    nodes: tuple[Node, ...] = dataclasses.field(repr=False, compare=False)

    def __init__(
        self,
        input_shape: Sequence[int],
        layers: Sequence[Layer],
        names: Sequence[str] = (),
        frozen: int = 0,
    ) -> None:
        if len(input_shape) != 3:
            raise CnnjaxError(f"the input shape must be (H, W, C), not {tuple(input_shape)}")
        shape = tuple(whole_number("the input shape", size) for size in input_shape)
        prefixes = [layer.name_prefix() for layer in in_order(layers)]
        names = tuple(names) or number(prefixes)
        if not len(set(names)) == len(names) == len(prefixes):
            raise CnnjaxError("each layer needs a name of its own")
        vars(self).update(input_shape=shape, layers=tuple(layers), names=names, frozen=frozen)
        vars(self).update(nodes=connect(shape, layers, names))

    def __iter__(self) -> Iterator[tuple[str, Layer, Shape]]:
        """Each layer's name, the layer, and its input shape."""
        return ((node.name, node.layer, node.shape) for node in self.nodes)

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """The images', then that of each layer's output."""
        return self.input_shape, *(node.output_shape for node in self.nodes)

    @property
    def output_shape(self) -> Shape:
        return self.shapes[-1]

    @functools.cached_property
    def mixes_examples(self) -> bool:
        """Whether a training step needs its whole batch at once."""
        learning = (node.layer for node in self.nodes[self.frozen :])
        return any(layer.mixes_examples or layer.keeps_statistics for layer in learning)

    @functools.cached_property
    def weight_shapes(self) -> dict[str, dict[str, Shape]]:
        arrays = jax.eval_shape(lambda: initial_params(self, lambda shape: jnp.zeros(shape)))
        ordered = (name for name in self.names if name in arrays)
        return {name: {k: v.shape for k, v in arrays[name].items()} for name in ordered}

    @functools.cached_property
    def roles(self) -> dict[str, dict[str, Role]]:
        """Of each array, laid out as the params are."""
        last = next(reversed(self.weight_shapes), None)

        def role(position: int, node: Node, key: str) -> Role:
            own = node.layer.role(key)
            if own.trained and position < self.frozen:
                return Role.FROZEN
            return Role.OUTPUT_WEIGHT if own is Role.WEIGHT and node.name == last else own

        return {
            node.name: {key: role(position, node, key) for key in self.weight_shapes[node.name]}
            for position, node in enumerate(self.nodes)
            if node.name in self.weight_shapes
        }

    def steps(self, lowering: str, fixed_images: bool = False) -> tuple[Step, ...]:
        return lower(self.nodes, resolve(lowering), fixed_images, self.frozen)

    def with_frozen(self, count: int) -> "Network":
        return Network(self.input_shape, self.layers, self.names, count)

    @property
    def boundaries(self) -> list[int]:
        """How many nodes come before each of `layers`, and last how many there are."""
        return [0, *itertools.accumulate(len(list(in_order([own]))) for own in self.layers)]

    def split(self, layers: int) -> tuple["Network", "Network"]:
        """That many layers, and the rest, which takes a flat input as a 1×1 image."""
        nodes = self.boundaries[layers]
        front = self.layers[:layers], self.names[:nodes], min(self.frozen, nodes)
        back = self.layers[layers:], self.names[nodes:], max(self.frozen - nodes, 0)
        return Network(self.input_shape, *front), Network((1, 1, *self.shapes[nodes])[-3:], *back)

    def replacing(self, others: Mapping[str, Layer]) -> "Network":
        """With other layers under these names."""
        names = iter(self.names)

        def rebuilt(layer: Layer) -> Layer:
            branches = {key: tuple(map(rebuilt, own)) for key, own in layer.branches.items()}
            layer = dataclasses.replace(layer, **branches) if branches else layer
            return others.get(next(names), layer)

        return Network(self.input_shape, list(map(rebuilt, self.layers)), self.names, self.frozen)

    def describe(self) -> dict[str, Any]:
        layers = [describe_layer(layer) for layer in self.layers]
        for layer, name in zip(every_layer(layers), self.names, strict=True):
            layer["name"] = name
        return {"input_shape": self.input_shape, "layers": layers}

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "Network":
        layers: list[Description] = description["layers"]
        names = [layer["name"] for layer in every_layer(layers)]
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
        name: {key: params[name][key] for key, role in roles.items() if role.trained}
        for name, roles in net.roles.items()
    }
