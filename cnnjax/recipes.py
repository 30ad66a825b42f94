"""Settings that suit a set of photographs, and those for fine-tuning. They are only defaults."""

import math
from typing import Any

from cnnjax.data.surveying import TINY_SIDE, Survey
from cnnjax.geometry import Pair, Shape
from cnnjax.network import Network

Settings = dict[str, Any]
SCRATCH_PIXELS = 48 * 64
"""From scratch, a few thousand photographs gain little from more."""
WIDTHS = (16, 32, 64, 128)
PRETRAINED_SIDE = 224
MOST_ENLARGEMENT = 4
USUAL_IMAGES = 2000


def is_photographs(data: Survey) -> bool:
    return data.colour or max(data.size) > TINY_SIDE


def _scaled(size: Pair, pixels: float, multiple: int) -> list[int]:
    """About this many pixels, in the same proportions."""
    scale = math.sqrt(pixels / math.prod(size))
    return [max(1, round(side * scale / multiple)) * multiple for side in size]


def _usual_size(data: Survey) -> Pair:
    """Portraits and landscapes together lose least in a square."""
    return (max(data.size), max(data.size)) if data.mixed_shapes else data.size


def _fit(data: Survey | None) -> Settings:
    return {"data.fit": "pad"} if data and data.mixed_shapes else {}


def _epochs(images: int, usual: int, least: int, most: int) -> int:
    """`usual` is for the usual number of images. More images take fewer epochs, but more steps."""
    return min(max(round(usual * math.sqrt(USUAL_IMAGES / max(images, 1))), least), most)


def from_scratch(data: Survey, images: int, shape: Shape | None) -> Settings:
    """`shape` is the user's, if they gave one. No change that it makes can alter a label."""
    large = math.prod(data.size) > SCRATCH_PIXELS
    size = _scaled(_usual_size(data), SCRATCH_PIXELS, 8) if large else _usual_size(data)
    shape = shape or (*size, 3 if data.colour else 1)
    small = math.prod(shape[:2]) <= 32 * 32
    return {
        "data.shape": list(shape),
        **_fit(data),
        "model": "vgg_small",
        "model.channels": list(WIDTHS[1:] if small else WIDTHS),
        "model.convs": 1,
        "model.hidden": [],
        "model.norm": True,
        "model.head": "avg",
        "model.pool_padding": "same",  # so that any stride leaves something to pool
        "optimizer": "muon",
        "optimizer.lr": 0.03,
        "optimizer.rest_lr": 0.01,
        "optimizer.weight_decay": 0.05,
        "optimizer.schedule": "linear",
        "optimizer.warmup": 0.1,
        "train.epochs": _epochs(images, 25, 10, 80),
        "train.batch_size": 64 if images >= 1000 else 32,
        "train.label_smoothing": 0.1,
        "augment.shift": min(shape[:2]) // 12,
        "augment.fill": "reflect",
    }


def last_frozen_block(network: Network) -> str | None:
    """A ResNet learns in the later half of its stages. The earlier ones suit any photograph."""
    stages = {node.output_shape[-1]: node.name for node in network.nodes if node.layer.branches}
    return [None, *stages.values()][len(stages) // 2]


def fine_tuning(freeze: str, images: int | None) -> Settings:
    images, frozen = images or USUAL_IMAGES, freeze == "body"
    return {
        "train.freeze": freeze,
        "optimizer": "adamw",
        "optimizer.lr": 0.01 if frozen else 0.001 if freeze == "none" else 0.003,
        "optimizer.weight_decay": 0.2 if frozen else 0.01,
        "train.epochs": _epochs(images, 30, 10, 60) if frozen else _epochs(images, 4, 2, 12),
        "train.batch_size": 64 if frozen and images >= 1000 else 32,
        "train.label_smoothing": 0.1,
    }


def imagenet_input(data: Survey | None, size: Pair | None) -> Settings:
    """For a network that takes any size. `size` is a standard set's."""
    side = PRETRAINED_SIDE
    size = size or (_usual_size(data) if data else (side, side))
    pixels = min(side**2, MOST_ENLARGEMENT**2 * math.prod(size))
    return {"data.shape": [*_scaled(size, pixels, 16), 3], **_fit(data)}
