"""From a model's settings to a Network: the N/M/K pattern or a list, then the overrides."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from cnnjax.config import ModelConfig
from cnnjax.custom_layers import examine, import_layers, short_errors
from cnnjax.errors import CnnjaxError, blaming, check_choice
from cnnjax.geometry import dimensions
from cnnjax.graph import number
from cnnjax.layers.descriptions import build_layer, layer_class
from cnnjax.layers.pool import POOL_KINDS
from cnnjax.network import Network

Description = dict[str, Any]


def build_network(model: ModelConfig, input_shape: Sequence[int], classes: int) -> Network:
    import_layers(model.imports)
    layers = _pattern(model) if model.stack is None else _stack(model, model.stack)
    _apply_to_every_layer(model, layers)
    if layers and layers[-1].get("type") == "dense":
        layers[-1].setdefault("units", classes)
    automatic = number([layer_class(layer).name_prefix() for layer in layers])
    names = [str(layer.pop("name", name)) for layer, name in zip(layers, automatic, strict=True)]
    for name, fields in model.layers.items():
        check_choice("layer", name, names)
        with blaming(name):
            layers[names.index(name)] = _overridden(layers[names.index(name)], fields)
    kept_names, built = [], []
    for name, layer in zip(names, layers, strict=True):
        with blaming(name), short_errors():
            kind = layer.get("kind", "max") if layer["type"] == "pool" else "max"
            check_choice("pool", kind, (*POOL_KINDS, "none"))
            # Dropping comes after naming, so pool2 stays pool2 when pool1 goes.
            if kind != "none":
                kept_names.append(name)
                built.append(build_layer(layer))
    with short_errors():
        network = Network(input_shape, built, kept_names)
    examine(network)
    return network


def _overridden(layer: Description, fields: Description) -> Description:
    """A layer that changes its type keeps only the fields that the new type has."""
    if fields.get("type", layer["type"]) != layer["type"]:
        known = {field.name for field in dataclasses.fields(layer_class(fields))}
        layer = {key: value for key, value in layer.items() if key in known}
    return layer | fields


def check_classifier(net: Network, classes: int) -> None:
    if net.output_shape != (classes,):
        raise CnnjaxError(
            f"the network's output is {dimensions(net.output_shape)}, but the data has {classes} "
            "classes: end it with a dense layer, whose units may be left out"
        )


def _pattern(model: ModelConfig) -> list[Description]:
    """INPUT → [[CONV → ACT]×N → POOL]×M → [FC → ACT]×K → FC."""
    hidden_unit: list[Description] = [{"type": "activation"}]
    hidden_unit = [{"type": "norm"}, *hidden_unit] if model.norm else hidden_unit
    dropout = [] if model.dropout is None else [{"type": "dropout"}]
    layers: list[Description] = []
    for filters in model.channels or ():
        conv = {"type": "conv", "filters": filters, "bias": not model.norm}
        layers += [conv, *hidden_unit] * (1 if model.convs is None else model.convs)
        layers.append({"type": "pool"})
    for units in model.hidden or ():
        layers += [*dropout, {"type": "dense", "units": units, "bias": not model.norm}]
        layers += hidden_unit
    return [dict(layer) for layer in (*layers, *dropout, {"type": "dense", "init": "lecun"})]


def _stack(model: ModelConfig, stack: list[Description]) -> list[Description]:
    if model.convs is not None or model.norm:
        raise CnnjaxError(f"{model.name} lists its layers, so model.convs and .norm do not apply")
    layers = [dict(layer) for layer in stack]
    _set_each("model.channels", _of_type(layers, "conv", "local"), "filters", model.channels)
    _set_each("model.hidden", _of_type(layers, "dense")[:-1], "units", model.hidden)
    return layers


def _apply_to_every_layer(model: ModelConfig, layers: list[Description]) -> None:
    convs, pools = _of_type(layers, "conv", "local"), _of_type(layers, "pool")
    linear = _of_type(layers, "conv", "local", "dense")
    if isinstance(model.pool, list):
        _set_each("model.pool", pools, "kind", model.pool)
    # Stand-ins, so that a bad value is refused even where the network has no layer to take it.
    conv_stand_in: Description = {"type": "conv", "filters": 1}
    pool_stand_in: Description = {"type": "pool"}
    convs, pools = convs or [conv_stand_in], pools or [pool_stand_in]
    for targets, field, value in [
        (convs, "window", model.window),
        (convs, "stride", model.stride),
        (convs, "padding", model.padding),
        (convs, "type", "local" if model.local else None),
        (pools, "kind", None if isinstance(model.pool, list) else model.pool),
        (pools, "window", model.pool_window),
        (pools, "stride", model.pool_stride),
        (pools, "padding", model.pool_padding),
        (_of_type(layers, "activation"), "kind", model.activation),
        (_of_type(layers, "dropout"), "rate", model.dropout),
        (linear, "init", model.init),
        (linear[-1:], "init", "zeros" if model.init == "nielsen" else None),
    ]:
        for layer in targets if value is not None else ():
            layer[field] = value
    build_layer(conv_stand_in)
    if pool_stand_in.get("kind") != "none":
        build_layer(pool_stand_in)


def _of_type(layers: list[Description], *types: str) -> list[Description]:
    return [layer for layer in layers if layer.get("type") in types]


def _set_each(key: str, layers: list[Description], field: str, values: list[Any] | None) -> None:
    if values is None:
        return
    if len(values) != len(layers):
        raise CnnjaxError(f"{key} has {len(values)} values for {len(layers)} layers")
    for layer, value in zip(layers, values, strict=True):
        layer[field] = value
