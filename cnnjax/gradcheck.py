"""Hold the hand-written delta rules to jax.vjp of the plain `lax` definition, in float64."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from tabulate import tabulate

from cnnjax.layers.base import Layer, Mode, Weights
from cnnjax.losses import LOSSES, Loss
from cnnjax.lowerings import resolve
from cnnjax.network import Network, Params, apply, delta_vjp, initial_params, trace

TOLERANCE = 1e-9
BATCH = 3


@dataclass(frozen=True)
class GradientCheck:
    errors: dict[str, float]
    """By layer, the largest difference, relative to the largest true derivative."""

    @property
    def failed(self) -> list[str]:
        return [name for name, error in self.errors.items() if not error <= TOLERANCE]

    def __str__(self) -> str:
        rows = [
            (name, f"{error:.1e}", "MISMATCH" if name in self.failed else "ok")
            for name, error in self.errors.items()
        ]
        return tabulate(rows, ["rule", "relative error", ""], disable_numparse=True)


def check_gradients(
    net: Network, loss: str = "cross_entropy", lowering: str = "auto", seed: int = 0
) -> GradientCheck:
    """Check each layer alone, so that a wrong rule is named, then the whole lowered network."""
    rng = np.random.default_rng(seed)
    with jax.enable_x64():
        # Weights that start at 0 or 1 would hide a rule that forgets them.
        params = jax.tree.map(
            lambda w: w + rng.uniform(0.1, 0.5, w.shape) * (w == w.ravel()[0]),
            initial_params(net, rng.standard_normal),
        )
        key = jax.random.key(seed)
        x = images = jnp.asarray(rng.standard_normal((BATCH, *net.input_shape)))
        errors = {}
        for (name, layer, _), output in zip(net, net.shapes[1:], strict=True):
            delta = rng.standard_normal((BATCH, *output))
            x, errors[name] = _check_layer(layer, params.get(name, {}), x, delta, key)
        logits = rng.standard_normal((BATCH, x[0].size))
        targets = rng.dirichlet(np.ones(x[0].size), BATCH)
        errors[f"{loss} loss"] = _check_loss(LOSSES[loss], logits, targets)
        delta = rng.standard_normal(x.shape)
        whole = _check_network(net, resolve(lowering), params, images, delta, key)
        errors[f"whole network ({resolve(lowering)})"] = whole
        return GradientCheck({name: float(error) for name, error in errors.items()})


def _error(got: Any, want: Any, per_array: bool = True) -> Array:
    if jax.tree.map(jnp.shape, got) != jax.tree.map(jnp.shape, want):
        return jnp.array(jnp.inf)
    differences = jax.tree.map(lambda a, b: jnp.abs(a - b).max(), got, want)
    sizes = jnp.array([jnp.abs(array).max() for array in jax.tree.leaves(want)])
    scale = jnp.maximum(sizes if per_array else sizes.max(), 1e-30)
    return jnp.max(jnp.nan_to_num(jnp.array(jax.tree.leaves(differences)) / scale, nan=jnp.inf))


@functools.partial(jax.jit, static_argnums=0)
def _check_layer(
    layer: Layer, weights: Weights, x: Array, delta: Array, key: Array
) -> tuple[Array, Array]:
    keys = jax.random.split(key, BATCH) if layer.random else None
    errors = []
    # Dropout and batch norm have one rule for training and one for inference.
    for train in (False, True) if layer.random or layer.mixes_examples else (True,):
        mode = Mode(train, keys)
        y, back = jax.vjp(functools.partial(layer.forward, mode=mode), weights, x)
        errors.append(_error(layer.backward(weights, x, y, delta, mode), back(delta)))
    return y, jnp.array(errors).max()


@functools.partial(jax.jit, static_argnums=0)
def _check_loss(loss: Loss, z: Array, y: Array) -> Array:
    return _error(loss.delta(z, y), jax.grad(lambda z: loss.value(z, y).sum())(z))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _check_network(
    net: Network, lowering: str, params: Params, images: Array, delta: Array, key: Array
) -> Array:
    definition = functools.partial(apply, net, train=True, key=key, lowering="lax")
    _, true_back = jax.vjp(definition, params, images)
    _, back = delta_vjp(net, params, images, train=True, key=key, lowering=lowering)
    want = true_back(delta)
    # Training has no use for the images' derivative, and so may choose other forms.
    in_training = trace(
        params, images, Mode(True, jax.random.split(key, BATCH)), net.steps(lowering, True)
    )
    got = back(delta), in_training.backward(delta)[0]
    # A bias before batch norm has a true gradient of zero, so it has no scale of its own.
    return _error(got, (want, want[0]), per_array=False)
