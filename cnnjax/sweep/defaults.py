"""The defaults that follow from a command's data and starting weights."""

import contextlib
import dataclasses
import functools
import math
from pathlib import Path
from typing import Any

from cnnjax import recipes
from cnnjax.config import Config, validate
from cnnjax.config.presets import in_force
from cnnjax.custom_layers import import_layers
from cnnjax.data import load_collection
from cnnjax.data.standard import STANDARD
from cnnjax.data.surveying import Survey, survey
from cnnjax.errors import CnnjaxError, blaming
from cnnjax.pretrained.transfer import Pretrained
from cnnjax.sweep.requests import Request
from cnnjax.text import as_typed
from cnnjax.tracking.models import load_model

FILES = ("folder", "csv")
OWN_DESIGN = tuple(
    f"model.{key}" for key in ("channels", "convs", "hidden", "layers", "stack", "blocks")
)
"""With any of these, or a model's name, the network is the user's own."""


def with_defaults(requests: list[Request], root: Path, arrays: Any = None) -> list[Request]:
    """The requests of one command. All get the recipe for its first set of photographs."""
    configs = {own: config for own in requests if (config := _config_if_concerned(own, root))}
    sources = {(own.data.source, own.data.path): own for own in reversed(configs.values())}
    data = next(filter(None, (_survey(own, arrays) for own in reversed(sources.values()))), None)
    limits = [config.data.limit or math.inf for config in configs.values()]
    images = int(min(max(limits), data.training_images)) if data else None
    smallest = min(
        filter(None, (own.image_shape for own in configs.values())), key=min, default=None
    )

    @functools.cache
    def pretrained(name: str, uri: str | None) -> Pretrained:
        with blaming("model.weights"):
            return Pretrained(load_model(name, uri, None, root))

    def settled(request: Request, config: Config) -> Request:
        if config.model.weights:
            import_layers(config.model.imports)
            start = pretrained(config.model.weights, config.tracking.uri)
            defaults = _for_weights(request, config, start, data, images)
            return dataclasses.replace(request, defaults=defaults, pretrained=start)
        if data and images and recipes.is_photographs(data):
            defaults = recipes.from_scratch(data, images, smallest)
            return dataclasses.replace(request, defaults=defaults)
        return request

    return [settled(own, configs[own]) if own in configs else own for own in requests]


def _config_if_concerned(request: Request, root: Path) -> Config | None:
    tree = request.config
    own_design = "model" in request.chosen or any(k.startswith(OWN_DESIGN) for k in request.chosen)
    if tree["model"].get("weights") or (tree["data"].get("source") in FILES and not own_design):
        with contextlib.suppress(CnnjaxError):  # checking the trial names the fault
            return validate(tree).rooted(root)
    return None


def _survey(config: Config, arrays: Any) -> Survey | None:
    source = config.data.source
    with contextlib.suppress(CnnjaxError, OSError):  # loading the data names the fault
        if source in FILES:
            return survey(config.data)
        if source not in STANDARD and not config.image_shape:
            found = load_collection(config.data, None, arrays)
            _, height, width, channels = found.images.shape
            counts = found.counts.get("train", 0), len(found.classes)
            return Survey(*counts, (height, width), channels > 1, mixed_shapes=False)
    return None


def _for_weights(
    request: Request, config: Config, start: Pretrained, data: Survey | None, images: int | None
) -> dict[str, Any]:
    network = start.model.network
    is_resnet = not start.model.origin or isinstance(start.design, str)
    usual = (is_resnet and recipes.last_frozen_block(network)) or "none"
    freeze = config.train.freeze if request.chose("train.freeze") else usual
    defaults = recipes.fine_tuning(freeze, images) | {"model": start.design}
    if start.model.origin:  # one of our own, which has known only one size
        fit = start.model.preparation.fit
        return defaults | {"data.shape": list(network.input_shape), "data.fit": fit}
    known = STANDARD.get(config.data.source)
    size = (known.shape[0], known.shape[1]) if known else None
    return defaults | recipes.imagenet_input(data, size)


def as_overrides(request: Request) -> str:
    """Those of its defaults that count, as they would be typed."""
    words = (
        f"{key}={as_typed(value)}"
        for key, value in in_force(request.defaults, request.chosen).items()
        if not isinstance(value, dict)
    )
    return " ".join(words)
