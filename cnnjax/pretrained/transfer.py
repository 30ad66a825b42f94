"""Start a network from another model's weights."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cnnjax.architecture import build_network
from cnnjax.architecture.patterns import PROJECTION
from cnnjax.config import ModelConfig
from cnnjax.config.presets import read_preset
from cnnjax.errors import CnnjaxError
from cnnjax.geometry import dimensions
from cnnjax.inference.model import Model
from cnnjax.layers.descriptions import every_layer
from cnnjax.network import Network, Params

PRESETS = ("resnet18", "resnet50")


@dataclass(frozen=True, eq=False)
class Pretrained:
    model: Model

    @functools.cached_property
    def fingerprint(self) -> str:
        content = hashlib.sha256(repr(self.model.classes).encode())
        for name, array in sorted(self.model.contents()[0].items()):
            content.update(name.encode())
            content.update(np.ascontiguousarray(array).data)
        return content.hexdigest()[:24]

    @functools.cached_property
    def design(self) -> str | dict[str, Any]:
        """The `model` that these weights imply: a preset's name, or else their layers."""
        net = self.model.network
        for name in PRESETS if "residual1" in net.names else ():
            settings = ModelConfig(**read_preset("model", name))
            if build_network(settings, net.input_shape, len(self.model.classes)) == net:
                return name
        stack = net.describe()["layers"]
        stack[-1].pop("units", None)
        # So that the keys for every layer reach them as they reach a preset's.
        for layer in list(every_layer(stack)):
            if layer["type"] == "blur_pool":
                layer |= {"type": "pool", "kind": "blur"}
            if layer["type"] == "residual" and _is_projection(layer):
                layer["shortcut"] = PROJECTION
        return {"name": "pretrained", "stack": stack}

    def params_for(self, network: Network, classes: Sequence[str]) -> Params:
        """The arrays that carry over. What follows the model's body is new if the classes are."""
        *body, output = self.model.network.weight_shapes
        ours, params = network.weight_shapes, self.model.params
        reached = max((list(ours).index(name) for name in body if name in ours), default=-1)
        for name in dict.fromkeys([*list(ours)[: reached + 1], *body]):
            for key in ours.get(name, {}) | params.get(name, {}):
                have = params[name][key].shape if name in body and key in params[name] else None
                if have != (want := ours.get(name, {}).get(key)):
                    sizes = (dimensions(own) if own else "absent" for own in (have, want))
                    raise CnnjaxError(
                        "model.weights does not fit: {}.{} is {} in the weights, and {} in the "
                        "network".format(name, key, *sizes)
                    )
        kept = {name: params[name] for name in body}
        same_task = tuple(classes) == self.model.classes and list(ours)[-1] == output
        fits = ours.get(output) == self.model.network.weight_shapes[output]
        return kept | {output: params[output]} if same_task and fits else kept


def _is_projection(block: dict[str, Any]) -> bool:
    name = block["name"].replace("residual", "skip")
    return [layer["name"] for layer in block["shortcut"]] in ([name], [name, f"{name}_norm"])
