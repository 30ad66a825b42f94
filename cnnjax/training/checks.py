"""Refuse, before any training, what could not be trained or would learn nothing."""

import math

from cnnjax.config import Config
from cnnjax.data import Dataset
from cnnjax.errors import CnnjaxError
from cnnjax.execution.runtime import memory_bytes
from cnnjax.layers import BatchNorm
from cnnjax.network import Network
from cnnjax.training.batches import epoch_shape
from cnnjax.training.freezing import freeze
from cnnjax.training.recipe import make_recipe
from cnnjax.training.step import Recipe

WEIGHT_COPIES = 10
"""Weights, gradients, moments, the best epoch and a checkpoint, on the device and the host."""


def training_bytes(recipe: Recipe, batch_size: int) -> int:
    """Roughly the memory that training takes."""
    cost, at_once = recipe.forward.cost, recipe.chunking(batch_size)[1]
    activations = 4 * sum(map(math.prod, recipe.forward.network.shapes)) + cost.scratch_bytes
    return WEIGHT_COPIES * cost.weight_bytes + 2 * at_once * activations


def check_memory(config: Config, network: Network, batch_size: int = 1) -> None:
    """It needs no data, so with the least batch it can come before any is read."""
    needed, available = training_bytes(make_recipe(config, network), batch_size), memory_bytes()
    if needed > available:
        raise CnnjaxError(
            f"training this network takes about {needed / 1e9:,.1f} GB, and there are "
            f"{available / 1e9:,.1f} GB; try a smaller data.shape, network or train.batch_size"
        )


def check_trainable(config: Config, network: Network, data: Dataset) -> None:
    batch_size = epoch_shape(config, data)[1]
    check_memory(config, network, batch_size)
    network = freeze(network, config.train.freeze)
    for name, layer, _, shape, _ in network.nodes[network.frozen :]:
        if isinstance(layer, BatchNorm) and batch_size * math.prod(shape[:-1]) == 1:
            raise CnnjaxError(
                f"{name} would see one value for each channel, and turn it into zero: "
                "raise train.batch_size, or leave out batch norm"
            )
    if config.augment.shift >= min(data.shape[:2]):
        raise CnnjaxError(f"augment.shift={config.augment.shift} moves an image out of sight")
