"""The keys that reach every layer of a kind, and values as people type them."""

import re
from typing import Any

from cnnjax.config import ModelConfig
from cnnjax.config.model import plain_value
from cnnjax.errors import CnnjaxError, check_choice
from cnnjax.layers.base import LAYER_TYPES
from cnnjax.layers.descriptions import Description, build_layer
from cnnjax.layers.pool import POOL_KINDS

POOLS = (*POOL_KINDS, "blur", "conv", "none")
NOT_A_STAGES_OWN = re.compile(r"(pool|skip)\d+")
"""Convolutions with these names follow the pool's keys, or their block's body."""


def as_meant(layer: Any, type_name: str | None = None) -> Description:
    """A built-in layer's words in any letter case, and its numbers with or without quotes."""
    if not isinstance(layer, dict):
        raise CnnjaxError(f"a layer is written like {{type: conv, filters: 8}}, not {layer!r}")
    given = next((v for key, v in layer.items() if plain_value(key) == "type"), type_name)
    known = {name.lower(): name for name in LAYER_TYPES}
    kind = LAYER_TYPES.get(str(given)) or LAYER_TYPES.get(known.get(str(plain_value(given)), ""))
    if kind and kind.__module__.startswith("cnnjax."):
        layer = {plain_value(key): value for key, value in layer.items()}
        layer = {key: v if key == "name" else plain_value(v) for key, v in layer.items()}
    return layer | {"type": kind.type_name if kind else given}


def of_type(layers: list[Description], *types: str) -> list[Description]:
    return [layer for layer in layers if layer["type"] in types]


def set_each(key: str, layers: list[Description], field: str, values: list[Any] | None) -> None:
    if values is None:
        return
    if len(values) != len(layers):
        raise CnnjaxError(f"{key} has {len(values)} values for {len(layers)} layers")
    for layer, value in zip(layers, values, strict=True):
        layer[field] = value


def apply_to_every_layer(model: ModelConfig, layers: list[Description]) -> None:
    filters, pools = of_type(layers, "conv", "local"), of_type(layers, "pool")
    convs = [own for own in filters if not NOT_A_STAGES_OWN.fullmatch(str(own.get("name")))]
    linear = of_type(layers, "conv", "local", "dense")
    if isinstance(model.pool, list):
        set_each("model.pool", pools, "kind", model.pool)
    # Stand-ins, so that a bad value is refused even where the network has no layer to take it.
    conv_stand_in: Description = {"type": "conv", "filters": 1}
    pool_stand_in: Description = {"type": "pool"}
    convs, pools = convs or [conv_stand_in], pools or [pool_stand_in]
    for targets, field, value in [
        (convs, "window", model.window),
        (convs, "stride", model.stride),
        (convs, "padding", model.padding),
        (convs, "dilation", model.dilation),
        (convs, "type", "local" if model.local else None),
        (pools, "kind", None if isinstance(model.pool, list) else model.pool),
        (pools, "window", model.pool_window),
        (pools, "stride", model.pool_stride),
        (pools, "padding", model.pool_padding),
        (of_type(layers, "activation"), "kind", model.activation),
        (of_type(layers, "dropout"), "rate", model.dropout),
        (linear, "init", model.init),
        (linear[-1:], "init", "zeros" if model.init == "nielsen" else None),
    ]:
        for layer in targets if value is not None else ():
            layer[field] = value
    check_choice("pool", pool_stand_in.pop("kind", "max"), POOLS)
    build_layer(conv_stand_in)
    build_layer(pool_stand_in)
