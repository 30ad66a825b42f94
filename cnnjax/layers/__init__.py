"""The layers. Each file holds one kind's shape rule, initial weights, forward and delta rule."""

from cnnjax.layers.activation import Activation
from cnnjax.layers.base import Layer, Mode, Role
from cnnjax.layers.blur import BlurPool
from cnnjax.layers.conv import Conv
from cnnjax.layers.dense import Dense
from cnnjax.layers.dropout import Dropout
from cnnjax.layers.global_pool import GlobalPool
from cnnjax.layers.local import Local
from cnnjax.layers.norm import BatchNorm
from cnnjax.layers.pool import Pool
from cnnjax.layers.residual import Residual

__all__ = [
    "Activation",
    "BatchNorm",
    "BlurPool",
    "Conv",
    "Dense",
    "Dropout",
    "GlobalPool",
    "Layer",
    "Local",
    "Mode",
    "Pool",
    "Residual",
    "Role",
]
