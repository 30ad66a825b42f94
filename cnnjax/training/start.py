"""The weights and the optimizer's state that a trial starts from."""

import functools
from typing import Any

import jax
import numpy as np

from cnnjax.data import Dataset
from cnnjax.execution.forward import Scaling
from cnnjax.layers import Conv
from cnnjax.network import Network, Params, trained
from cnnjax.pretrained.transfer import Pretrained
from cnnjax.training.step import Hyperparameters, Recipe, State


def starting_params(
    network: Network, seed: int, data: Dataset, scaling: Scaling, pretrained: Pretrained | None
) -> Params:
    kept = pretrained.params_for(network, data.classes) if pretrained else {}
    # NumPy draws the weights: jax.random would compile a program for every shape.
    normal = functools.partial(np.random.default_rng(seed).standard_normal, dtype="f4")
    new = {n: layer.initial_weights(normal, shape) for n, layer, shape in network if n not in kept}
    params = jax.tree.map(lambda array: np.asarray(array, "f4"), new)
    for name, layer, _ in network:
        if isinstance(layer, Conv) and layer.init == "whiten" and name in new:
            params[name]["w"] = layer.whitening_filters((data.sample - scaling.mean) / scaling.std)
    return {name: weights for name, weights in (params | kept).items() if weights}


def starting_state(recipe: Recipe, hyper: Hyperparameters, params: Params) -> State:
    def moments(weights: Params) -> Any:
        return recipe.optimizer(hyper, 0).init(weights)

    weights = trained(recipe.forward.network, params)
    if recipe.method.name == "muon":
        return State(params, jax.device_get(jax.jit(moments)(weights)), np.int32(0))
    # The other optimizers start from zeros, which need no compilation.
    shapes = jax.eval_shape(moments, weights)
    zeros = jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes)
    return State(params, zeros, np.int32(0))
