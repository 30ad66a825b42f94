"""Build named layers one after another, since some follow from the shape that reaches them."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from cnnjax.architecture.patterns import PROJECTION
from cnnjax.architecture.settings import POOLS, as_meant
from cnnjax.config import ModelConfig
from cnnjax.errors import CnnjaxError, blaming, check_choice
from cnnjax.geometry import Shape
from cnnjax.graph import Node, connect, receptive_fields
from cnnjax.layers import BatchNorm, Conv, Layer, Residual
from cnnjax.layers.base import Sliding
from cnnjax.layers.descriptions import Description, build_layer, layer_class
from cnnjax.network import Network

LARGEST_WINDOW = 256
"""Of a window's side, with its dilation, and of padding. Each tap adds to the program's length."""


class Builder:
    def __init__(self, model: ModelConfig) -> None:
        self.model = model
        self.names: list[str] = []
        """Of the layers built so far, as they run."""
        self.seen: list[str] = []
        """Those, and the layers that were dropped."""

    def network(self, layers: list[Description], shape: Shape) -> Network:
        network = Network(shape, self._chain(layers, shape)[0], self.names)
        for name in self.model.layers:
            check_choice("layer", name, self.seen)
        for name, layer, inputs, *_ in network.nodes:
            if (
                isinstance(layer, Conv)
                and layer.init == "whiten"
                and (*inputs, layer.groups) != (0, 1)
            ):
                raise CnnjaxError(f"{name}: init=whiten is only for a first layer without groups")
        return network

    def _chain(self, layers: list[Description], shape: Shape) -> tuple[list[Layer], Shape]:
        built: list[Layer] = []
        for description in layers:
            if description["type"] == "residual" and self.model.residual is False:
                body, shape = self._chain(description.get("body", []), shape)
                built += body
                continue
            first = len(self.names)
            for layer in self._layers(self._overridden(description), shape):
                built.append(layer)
                shape = self._nodes([layer], shape, first)[-1].output_shape
                first = len(self.names)
        return built, shape

    def _nodes(self, layers: list[Layer], shape: Shape, first: int) -> tuple[Node, ...]:
        return connect(shape, layers, self.names[first:])

    def _overridden(self, layer: Description) -> Description:
        """A layer that changes its type keeps only the fields that the new type has."""
        self.seen.append(name := layer["name"])
        with blaming(name):
            fields = as_meant(self.model.layers.get(name, {}), layer["type"])
            if fields["type"] != layer["type"]:
                known = {field.name for field in dataclasses.fields(layer_class(fields))}
                layer = {key: value for key, value in layer.items() if key in known}
        return layer | fields | {"name": name}

    def _layers(self, layer: Description, shape: Shape) -> Iterator[Layer]:
        if layer["type"] == "pool":
            yield from self._pool(layer, shape)
        elif layer["type"] == "residual" and isinstance(layer.get("body"), list):
            yield self._block(layer, shape)
        else:
            yield self._one(layer)

    def _one(self, description: Description) -> Layer:
        self.names.append(description["name"])
        with blaming(description["name"]):
            layer = build_layer(description)
            if isinstance(layer, Sliding):
                _check_size(layer)
        return layer

    def _pool(self, pool: Description, shape: Shape) -> Iterator[Layer]:
        """Whatever it becomes, or if it goes, the other layers keep their names."""
        fields = {key: value for key, value in pool.items() if key != "kind"}
        with blaming(pool["name"]):
            check_choice("pool", kind := pool.get("kind", "max"), POOLS)
        if kind == "blur":
            yield self._one(fields | {"type": "blur_pool"})
        elif kind == "conv":  # Springenberg et al., 2015
            window = fields.get("window", 2)
            stride = window if fields.get("stride") is None else fields["stride"]
            usual = {"filters": shape[-1], "window": window, "init": self.model.init or "he"}
            yield self._one(usual | fields | {"type": "conv", "stride": stride})
            activation = {"type": "activation", "kind": self.model.activation or "relu"}
            yield self._one(self._overridden(activation | {"name": f"{pool['name']}_act"}))
        elif kind != "none":
            yield self._one(pool)

    def _block(self, block: Description, shape: Shape) -> Layer:
        first = len(self.names)
        body, output = self._chain(block["body"], shape)
        shortcut = block.get("shortcut") or []
        with blaming(block["name"]):
            for field in block.keys() - {"type", "name"}:
                check_choice("residual field", field, Residual.branch_fields)
            if shortcut != PROJECTION and not isinstance(shortcut, list):
                raise CnnjaxError(f"a shortcut is a list of layers, or '{PROJECTION}'")
        if shortcut == PROJECTION:
            name = block["name"].replace("residual", "skip", 1)
            name = f"{name}_skip" if name == block["name"] else name
            nodes = self._nodes(body, shape, first)
            shortcut = self._projection(name, nodes) if output != shape else []
        others = self._chain(shortcut, shape)[0]
        self.names.append(block["name"])
        return Residual(body, others)

    def _projection(self, name: str, body: tuple[Node, ...]) -> list[Description]:
        """With the body's stride and channels, and a norm if the body ends in one."""
        field, last = receptive_fields(body)[-1], body[-1]
        normed = isinstance(last.layer, BatchNorm)
        linear: Description = {"name": name, "bias": not normed, "init": self.model.init or "he"}
        if len(last.output_shape) == 1:
            linear |= {"type": "dense", "units": last.output_shape[0]}
        else:
            stride = field.jump if field else 1
            linear |= {
                "type": "conv",
                "filters": last.output_shape[2],
                "window": 1,
                "stride": stride,
            }
        return [linear, *[{"type": "norm", "name": f"{name}_norm"}] * normed]


def _check_size(layer: Sliding) -> None:
    geometry = layer.geometry
    sides = [
        (size - 1) * gap + 1 for size, gap in zip(geometry.size, geometry.dilation, strict=True)
    ]
    if not isinstance(geometry.padding, str):
        sides += np.ravel(geometry.padding).tolist()
    if max(*sides, *geometry.stride) > LARGEST_WINDOW:
        raise CnnjaxError(f"a window, its stride and its padding are limited to {LARGEST_WINDOW}")
