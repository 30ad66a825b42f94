"""Hold the hand-written delta rules to jax.vjp of the plain `lax` definition, in float64."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from tabulate import tabulate

from cnnjax.custom_layers import BATCH, examine, short_errors
from cnnjax.execution.runtime import compiler_options
from cnnjax.geometry import Shape
from cnnjax.layers.base import Layer, Mode, Weights
from cnnjax.losses import LOSSES, Loss
from cnnjax.lowerings import resolve
from cnnjax.network import Network, Params, apply, delta_vjp, initial_params, trained
from cnnjax.passes import gather, trace
from cnnjax.platforms import CPU

TOLERANCE = 1e-9
INPUT = "the input's δ"


@dataclass(frozen=True, repr=False)
class GradientCheck:
    parts: dict[str, dict[str, float]]
    """By rule and by what it differentiates: the largest difference over the largest true value."""

    @property
    def errors(self) -> dict[str, float]:
        return {name: max(errors.values()) for name, errors in self.parts.items()}

    @property
    def failed(self) -> list[str]:
        return [name for name, error in self.errors.items() if not error <= TOLERANCE]

    def __repr__(self) -> str:
        rows = []
        for name, errors in self.parts.items():
            wrong = ", ".join(part for part, error in errors.items() if not error <= TOLERANCE)
            rows.append(
                (name, f"{self.errors[name]:.1e}", f"MISMATCH in {wrong}" if wrong else "ok")
            )
        return tabulate(rows, ["rule", "relative error", ""], disable_numparse=True)


def check_gradients(
    net: Network, loss: str = "cross_entropy", lowering: str = "auto", seed: int = 0
) -> GradientCheck:
    """Check each layer alone, so that a wrong rule is named, then the whole lowered network."""
    examine(net, "delta")
    rng, lowering = np.random.default_rng(seed), resolve(lowering)
    with _exactly(), short_errors():
        params, key = _nudged(initial_params(net, rng.standard_normal), rng), jax.random.key(seed)
        images = jnp.asarray(rng.standard_normal((BATCH, *net.input_shape)))
        values, parts = [images], {}
        for name, layer, inputs, _, output in net.nodes:
            x, delta = gather(values, inputs), rng.standard_normal((BATCH, *output))
            x, parts[name] = _jit(_check_layer)(layer, params.get(name, {}), x, delta, key)
            values.append(x)
        logits = rng.standard_normal((BATCH, x[0].size))
        targets = rng.dirichlet(np.ones(x[0].size), BATCH)
        parts[f"{loss} loss"] = _jit(_check_loss)(LOSSES[loss], logits, targets)
        delta = rng.standard_normal(x.shape)
        whole = _jit(_check_network, (0, 1))(net, lowering, params, images, delta, key)
        parts[f"whole network ({lowering})"] = whole
        return GradientCheck({name: jax.tree.map(float, part) for name, part in parts.items()})


@functools.lru_cache(maxsize=256)
def rule_is_wrong(layer: Layer, shape: Shape) -> bool:
    """The check of one layer, on random inputs. False for one that jax.grad cannot be run on."""
    rng = np.random.default_rng(0)
    with _exactly(), contextlib.suppress(Exception):
        weights = _nudged(layer.initial_weights(rng.standard_normal, shape), rng)
        x, delta = (rng.standard_normal((BATCH, *s)) for s in (shape, layer.output_shape(shape)))
        errors = _jit(_check_layer)(layer, weights, x, delta, jax.random.key(0))[1]
        return any(error > TOLERANCE for error in errors.values())
    return False


@contextlib.contextmanager
def _exactly() -> Iterator[None]:
    """An accelerator's float64 is slow, emulated or missing. Any lowering runs on the CPU."""
    with jax.enable_x64(), jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield


@functools.cache
def _jit(check: Callable, static: int | tuple[int, ...] = 0) -> Callable:
    """Each check runs once, so its time is that of compiling it."""
    return jax.jit(check, static_argnums=static, compiler_options=float64_options())


def float64_options() -> dict[str, Any]:
    """In float64, XLA's simplifier aborts the process on some strided, grouped convolutions."""
    options = compiler_options(brief=True, platform=CPU)
    return options | {"xla_disable_hlo_passes": f"{options['xla_disable_hlo_passes']},algsimp"}


def _nudged(weights: Any, rng: np.random.Generator) -> Any:
    """Weights that all start at 0 or 1 would hide a rule that forgets them."""

    def nudge(w: Any) -> Array:
        return jnp.asarray(w if np.ptp(w) else w + rng.uniform(0.1, 0.5, np.shape(w)), float)

    return jax.tree.map(nudge, weights)


def _error(got: Any, want: Any) -> Array:
    differences = jax.tree.leaves(jax.tree.map(lambda a, b: jnp.abs(a - b).max(), got, want))
    scale = jnp.array([1e-30, *(jnp.abs(array).max() for array in jax.tree.leaves(want))]).max()
    return jnp.nan_to_num(jnp.array([0, *differences]) / scale, nan=jnp.inf).max()


def _check_layer(
    layer: Layer, weights: Weights, x: Array, delta: Array, key: Array
) -> tuple[Array, dict[str, Array]]:
    keys = jax.random.split(key, BATCH) if layer.random else None
    errors: dict[str, Array] = {}
    # Dropout and batch norm have one rule for training and one for inference.
    for train in (False, True) if layer.random or layer.mixes_examples else (True,):
        mode = Mode(train, keys)
        y, back = jax.vjp(functools.partial(layer.forward, mode=mode), weights, x)
        got, want = (
            grads | {INPUT: d_x}
            for grads, d_x in (layer.backward(weights, x, y, delta, mode), back(delta))
        )
        errors = {k: jnp.maximum(_error(got[k], want[k]), errors.get(k, 0)) for k in got}
    return y, errors


def _check_loss(loss: Loss, z: Array, y: Array) -> dict[str, Array]:
    return {INPUT: _error(loss.delta(z, y), jax.grad(lambda z: loss.value(z, y).sum())(z))}


def _check_network(
    net: Network, lowering: str, params: Params, images: Array, delta: Array, key: Array
) -> dict[str, Array]:
    definition = functools.partial(apply, net, train=True, key=key, lowering="lax")
    true_grads, true_d_images = jax.vjp(definition, params, images)[1](delta)
    grads, d_images = delta_vjp(net, params, images, train=True, key=key, lowering=lowering)[1](
        delta
    )
    # Training has no use for the images' derivative, and so may choose other forms.
    mode = Mode(True, jax.random.split(key, BATCH))
    in_training = trace(params, images, mode, net.steps(lowering, True)).backward(delta)[0]
    # The weights share one scale, since a bias before batch norm has a true gradient of zero.
    return {
        "the weights": _error(
            [trained(net, grads), trained(net, in_training)], [trained(net, true_grads)] * 2
        ),
        INPUT: _error(d_images, true_d_images),
    }
