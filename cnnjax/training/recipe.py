"""A trial's settings, parted into what shapes its program and what reaches that as arrays."""

import dataclasses

import numpy as np

from cnnjax.config import Config
from cnnjax.data import Dataset
from cnnjax.execution.forward import Forward, Scaling
from cnnjax.layers import Dropout
from cnnjax.lowerings import resolve
from cnnjax.lowerings.any_pool import AnyPool
from cnnjax.lowerings.tiling import tiles_its_input
from cnnjax.network import Network
from cnnjax.platforms import Platform
from cnnjax.pretrained.transfer import Pretrained
from cnnjax.training.batches import epoch_shape
from cnnjax.training.freezing import cut, freeze
from cnnjax.training.optimizers import Method, warmup
from cnnjax.training.step import Hyperparameters, Recipe

RATES = {"lr", "rest_lr", "momentum", "beta2", "weight_decay"}


def _dropout_rates(network: Network) -> dict[str, float]:
    return {name: layer.rate for name, layer, _ in network if type(layer) is Dropout and layer.rate}


def make_recipe(
    config: Config, network: Network, platform: Platform | None = None, images: int = 0
) -> Recipe:
    """Rates reach the program as arrays, so here they count only as on or off.

    `images` is the data's size. It decides whether a frozen body's features are kept, and whether
    compiling costs so much of the time that the kinds of pool should share a program too.
    """
    rates, train, platform = _dropout_rates(network), config.train, platform or Platform.current()
    network = network.replacing(dict.fromkeys(rates, Dropout())) if rates else network
    body, rest = cut(freeze(network, train.freeze), config, images)
    warps = {"rotate": float(bool(config.augment.rotate or config.augment.zoom)), "zoom": 0.0}
    changes = config.augment.model_copy(update=warps)
    lowering = resolve(train.lowering, platform)
    forward = Forward(rest, lowering, train.precision, train.loss, changes, platform)
    frozen = dataclasses.replace(forward, network=body) if body else None
    pools = {name: AnyPool.like(layer) for name, layer, _ in rest if tiles_its_input(layer)}
    if pools and lowering == "cpu" and forward.cost.is_brief(images * train.epochs):
        forward = dataclasses.replace(forward, network=rest.replacing(pools))
    return Recipe(forward, train.gradients, Method.of(config.optimizer), frozen)


def input_scaling(config: Config, data: Dataset, pretrained: Pretrained | None) -> Scaling:
    if pretrained:
        return pretrained.model.scaling
    plain = np.zeros(data.shape[2], "f4"), np.full(data.shape[2], 255, "f4")
    return Scaling(*(data.statistics if config.data.standardize else plain))


def make_hyperparameters(
    config: Config, network: Network, recipe: Recipe, data: Dataset, scaling: Scaling
) -> Hyperparameters:
    shared = {name for name, layer, _ in recipe.forward.network if isinstance(layer, AnyPool)}
    pools = {name: AnyPool.choosing(layer) for name, layer, _ in network if name in shared}
    rates = config.optimizer.model_dump(include=RATES) | {"warmup": warmup(config.optimizer)}
    return Hyperparameters(
        {name: np.float32(value) for name, value in rates.items()},
        np.float32(config.train.label_smoothing),
        np.float32(epoch_shape(config, data)[0] * config.train.epochs),
        scaling,
        pools
        | {name: {"rate": np.float32(rate)} for name, rate in _dropout_rates(network).items()},
    )
