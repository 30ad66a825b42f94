"""Nested lists of layers as one list of nodes, each of which says where its inputs come from.

Value 0 is the images, and value i + 1 is the output of node i.
"""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cnnjax.errors import CnnjaxError, blaming, whole_number
from cnnjax.geometry import ReceptiveField, Shape
from cnnjax.layers.base import Layer


class Node(NamedTuple):
    name: str
    layer: Layer
    inputs: tuple[int, ...]
    """A block has one for each branch."""
    shape: Shape
    """Of the first input."""
    output_shape: Shape


def in_order(layers: Sequence[Layer]) -> Iterator[Layer]:
    """Every layer as it runs: a block comes after its branches."""
    for layer in layers:
        if not isinstance(layer, Layer):
            raise CnnjaxError(f"{layer!r} is not a layer")
        for branch in layer.branches.values():
            yield from in_order(branch)
        yield layer


def number(prefixes: Sequence[str]) -> tuple[str, ...]:
    """conv, act, conv -> conv1, act1, conv2."""
    counters: dict[str, Iterator[int]] = collections.defaultdict(lambda: itertools.count(1))
    return tuple(f"{prefix}{next(counters[prefix])}" for prefix in prefixes)


def connect(input_shape: Shape, layers: Sequence[Layer], names: Sequence[str]) -> tuple[Node, ...]:
    nodes: list[Node] = []
    shapes = [input_shape]

    def chain(layers: Sequence[Layer], value: int) -> int:
        for layer in layers:
            inputs = tuple(chain(branch, value) for branch in layer.branches.values()) or (value,)
            given, name = [shapes[index] for index in inputs], names[len(nodes)]
            with blaming(name):
                output = layer.output_shape(*given)
                shapes.append(tuple(whole_number("each size of its output", n) for n in output))
            nodes.append(Node(name, layer, inputs, given[0], shapes[-1]))
            value = len(nodes)
        return value

    chain(layers, 0)
    return tuple(nodes)


def receptive_fields(nodes: Sequence[Node]) -> list[ReceptiveField | None]:
    """Of each value. It is unknown after a layer that resizes the image and does not say how."""
    fields: list[ReceptiveField | None] = [ReceptiveField()]
    for node in nodes:
        given = [field for index in node.inputs if (field := fields[index])]
        spans = node.layer.spans(node.shape)
        if len(given) < len(node.inputs) or not (spans or keeps_positions(node)):
            fields.append(None)
        else:
            joined = ReceptiveField.around(given)
            fields.append(joined.through(spans) if spans else joined)
    return fields


def keeps_positions(node: Node) -> bool:
    return node.output_shape[:-1] == node.shape[:-1]
