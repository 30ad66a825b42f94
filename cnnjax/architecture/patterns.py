"""A model's layers in plain form: from the N/M/K pattern, as a ResNet, or as they are listed."""

from collections.abc import Iterator
from typing import Any

from cnnjax.architecture.settings import as_meant, of_type, set_each
from cnnjax.config import ModelConfig
from cnnjax.errors import CnnjaxError
from cnnjax.layers.descriptions import Description, branches_of, every_layer

MOST_LAYERS = 600
"""ResNet-152 has 515. Compiling takes about a second for every five."""
PROJECTION = "projection"
"""As a shortcut: a 1×1 convolution where the body changes the shape, and else nothing."""


def describe(model: ModelConfig) -> list[Description]:
    if model.stack is not None or model.blocks is not None:
        if model.convs is not None or model.norm:
            raise CnnjaxError(
                f"{model.name} fixes its layers, so model.convs and .norm do not apply"
            )
        source = _resnet(model, model.blocks or []) if model.stack is None else iter(model.stack)
    else:
        source = _pattern(model)
    layers = _copied(source, iter(range(MOST_LAYERS)))
    if model.stack is not None:
        flat = list(every_layer(layers))
        set_each("model.channels", of_type(flat, "conv", "local"), "filters", model.channels)
        set_each("model.hidden", of_type(flat, "dense")[:-1], "units", model.hidden)
    if model.residual and not of_type(list(every_layer(layers)), "residual") and model.stack:
        raise CnnjaxError(f"{model.name} lists its layers, so model.residual has no stage to skip")
    return _with_head(layers, model.head) if model.head else layers


def _copied(layers: Any, allowance: Iterator[int]) -> list[Description]:
    copies = []
    for layer in layers:
        if next(allowance, None) is None:
            raise CnnjaxError(f"a network is limited to {MOST_LAYERS} layers")
        copy = as_meant(layer)
        copies.append(copy | {k: _copied(own, allowance) for k, own in branches_of(copy).items()})
    return copies


def _pattern(model: ModelConfig) -> Iterator[Description]:
    """INPUT → [[CONV → ACT]×N → POOL]×M → [FC → ACT]×K → FC."""
    unit = [{"type": "norm"}] * model.norm + [{"type": "activation"}]
    convs = min(1 if model.convs is None else model.convs, MOST_LAYERS)
    for filters in model.channels or ():
        conv = {"type": "conv", "filters": filters, "bias": not model.norm}
        stage: list[Any] = [conv, *unit] * convs
        yield from _block(stage[:-1]) if model.residual and stage else stage
        yield {"type": "pool"}
    yield from _dense_layers(model, unit)


def _block(body: list[Any]) -> list[Description]:
    return [{"type": "residual", "body": body, "shortcut": PROJECTION}, {"type": "activation"}]


def _dense_layers(model: ModelConfig, unit: list[Any]) -> Iterator[Description]:
    dropout: list[Any] = [] if model.dropout is None else [{"type": "dropout"}]
    for units in model.hidden or ():
        yield from [*dropout, {"type": "dense", "units": units, "bias": not model.norm}, *unit]
    yield from [*dropout, {"type": "dense", "init": "lecun"}]


def _resnet(model: ModelConfig, blocks: list[int]) -> Iterator[Description]:
    """He et al., 2016, with a bottleneck's stride on its 3×3 convolution."""

    def unit(filters: int, window: int, stride: int = 1) -> list[Description]:
        geometry = {"window": window, "stride": stride, "padding": "half"}
        conv = {"type": "conv", "filters": filters, "bias": False, **geometry}
        return [conv, {"type": "norm"}, {"type": "activation"}]

    channels = model.channels or []
    if not 0 < len(channels) == len(blocks):
        raise CnnjaxError("model.blocks and model.channels each need one value for every stage")
    yield from unit(channels[0], 7, 2)
    yield {"type": "pool", "window": 3, "stride": 2, "padding": "half"}
    for stage, (filters, count) in enumerate(zip(channels, blocks, strict=True)):
        for block in range(count):
            stride = 2 if stage and not block else 1
            if model.bottleneck:
                body = unit(filters, 1) + unit(filters, 3, stride) + unit(4 * filters, 1)
            else:
                body = unit(filters, 3, stride) + unit(filters, 3)
            yield from _block(body[:-1])
    yield {"type": "global_pool"}
    yield from _dense_layers(model, [{"type": "activation"}])


def _with_head(layers: list[Description], head: str) -> list[Description]:
    """What stands between the last stage and the dense layers, and any dropout before them."""
    kept = [layer for layer in layers if layer["type"] != "global_pool"]
    types = [layer["type"] for layer in layers]
    at = next((at for at, own in enumerate(types) if own in ("global_pool", "dense")), len(kept))
    while at and types[at - 1] == "dropout" and "global_pool" not in types:
        at -= 1
    pool = [] if head == "flatten" else [{"type": "global_pool", "kind": head}]
    return [*kept[:at], *pool, *kept[at:]]
