"""The losses, for each example, beside the δ that each gives the output layer."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Loss(NamedTuple):
    value: Callable[[Array, Array], Array]
    """From logits z and targets y, both (N, classes), each example's loss."""
    delta: Callable[[Array, Array], Array]
    """Its derivative by z."""
    log_scores: Callable[[Array], Array]
    """Scores whose softmax is each class's probability."""


def _quadratic_delta(z: Array, y: Array) -> Array:
    a = jax.nn.sigmoid(z)
    return (a - y) * a * (1 - a)


LOSSES = {
    "cross_entropy": Loss(
        value=lambda z, y: -(y * jax.nn.log_softmax(z)).sum(-1),
        delta=lambda z, y: jax.nn.softmax(z) - y,
        log_scores=lambda z: z,
    ),
    "quadratic": Loss(
        value=lambda z, y: jnp.square(jax.nn.sigmoid(z) - y).sum(-1) / 2,
        delta=_quadratic_delta,
        log_scores=jax.nn.log_sigmoid,
    ),
}
