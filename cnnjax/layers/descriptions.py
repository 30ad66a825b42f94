"""Layers in the plain form that model files and checkpoints hold."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cnnjax.errors import CnnjaxError, check_choice, unknown
from cnnjax.layers.base import LAYER_TYPES, Layer

Description = dict[str, Any]
"""Such as {"type": "conv", "filters": 20}, perhaps with a `name`."""


def layer_class(description: Mapping[str, Any]) -> type[Layer]:
    name = description.get("type")
    if not isinstance(name, str) or name not in LAYER_TYPES:
        own = "A layer of your own needs a type_name, and its module imported"
        raise CnnjaxError(f"{unknown('layer type', name, LAYER_TYPES)}. {own}")
    return LAYER_TYPES[name]


def branches_of(description: Description) -> dict[str, list[Description]]:
    fields = layer_class(description).branch_fields
    return {key: description[key] for key in fields if isinstance(description.get(key), list)}


def every_layer(descriptions: Sequence[Description]) -> Iterator[Description]:
    """As they run: a block comes after its branches."""
    for description in descriptions:
        for branch in branches_of(description).values():
            yield from every_layer(branch)
        yield description


def build_layer(description: Description) -> Layer:
    kind = layer_class(description)
    fields = {field.name: field for field in dataclasses.fields(kind)}
    built = {key: list(map(build_layer, own)) for key, own in branches_of(description).items()}
    values = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in (description | built).items()
        if name not in ("type", "name")
    }
    for name in values:
        if name not in fields and name in inspect.get_annotations(kind):
            raise CnnjaxError(f"put @dataclass(frozen=True) above the class {kind.__name__}")
        check_choice(f"{kind.type_name} field", name, fields)
    for name, field in fields.items():
        if name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise CnnjaxError(f"a {kind.type_name} layer needs '{name}'")
    return kind(**values)


def describe_layer(layer: Layer) -> Description:
    if LAYER_TYPES.get(layer.type_name) is not type(layer):
        raise CnnjaxError(f"give {type(layer).__name__} a type_name of its own, so it can be saved")
    branches = {key: list(map(describe_layer, own)) for key, own in layer.branches.items()}
    return {"type": layer.type_name, **dataclasses.asdict(layer), **branches}
