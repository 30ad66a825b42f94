"""From a model's settings to a Network."""

from collections.abc import Sequence

from cnnjax.architecture.builder import Builder
from cnnjax.architecture.patterns import describe
from cnnjax.architecture.settings import apply_to_every_layer
from cnnjax.config import ModelConfig
from cnnjax.custom_layers import examine, import_layers, short_errors
from cnnjax.errors import CnnjaxError
from cnnjax.geometry import dimensions
from cnnjax.graph import number
from cnnjax.layers.descriptions import every_layer, layer_class
from cnnjax.network import Network


def build_network(model: ModelConfig, input_shape: Sequence[int], classes: int) -> Network:
    import_layers(model.imports)
    layers = describe(model)
    flat = list(every_layer(layers))
    apply_to_every_layer(model, flat)
    if layers and layers[-1]["type"] == "dense":
        layers[-1].setdefault("units", classes)
    automatic = number([layer_class(layer).name_prefix() for layer in flat])
    for layer, name in zip(flat, automatic, strict=True):
        layer["name"] = str(layer.get("name", name))
    with short_errors():
        network = Builder(model).network(layers, tuple(input_shape))
    examine(network)
    return network


def check_classifier(net: Network, classes: int) -> None:
    if net.output_shape != (classes,):
        raise CnnjaxError(
            f"the network's output is {dimensions(net.output_shape)}, but the data has {classes} "
            "classes: end it with a dense layer, whose units may be left out"
        )
