"""Layers that users write: import them, name their mistakes, and notice when they change."""

import functools
import hashlib
import importlib
import math
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cnnjax.errors import CnnjaxError, blaming
from cnnjax.files import PACKAGE
from cnnjax.geometry import Shape, Span, dimensions
from cnnjax.layers.base import Layer, Mode, Weights, is_built_in
from cnnjax.network import Network, Params

BATCH = 3
PROBED_VALUES = 32
PROBE_TOLERANCE = 0.01
"""Of the largest output; an accelerator's products are less exact than a CPU's."""


def is_installed(file: str | Path) -> bool:
    path = Path(file)
    ours = path.is_relative_to(PACKAGE) or path.is_relative_to(sysconfig.get_path("stdlib"))
    return ours or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


@contextmanager
def short_errors() -> Iterator[None]:
    """An exception in a user's code as one line, which points at that code."""
    try:
        yield
    except CnnjaxError:
        raise
    except Exception as error:
        files = traceback.extract_tb(error.__traceback__)
        frames = [f for f in files if Path(f.filename).is_file() and not is_installed(f.filename)]
        if not frames and not isinstance(error, ImportError | SyntaxError):
            raise
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        message = str(error).strip().partition("\n")[0]
        raise CnnjaxError(f"{type(error).__name__}: {message}{place}") from error


def import_layers(modules: Iterable[str]) -> None:
    """Import the modules that define a user's layers, looking in the current folder too."""
    for module in modules:
        if "" not in sys.path:
            sys.path.append("")
        with blaming(f"cannot import '{module}'"), short_errors():
            importlib.import_module(module.removesuffix(".py"))


def custom_layers(net: Network) -> list[tuple[str, Layer, Shape]]:
    return [named for named in net if not is_built_in(named[1])]


def examine(net: Network, gradients: str | None = None) -> list[str]:
    """Hold each custom layer to what `Layer` asks of it, and return a hash of what each computes.

    The hash is of the traced program, so it follows whatever code and constants the layer uses.
    `gradients` says which backward pass is needed too: autodiff, delta or none.
    """
    hashes = []
    for name, layer, shape in custom_layers(net):
        with blaming(name), short_errors():
            hashes.append(_examine(layer, shape, gradients))
    return hashes


@functools.lru_cache(maxsize=256)
def _examine(layer: Layer, shape: Shape, gradients: str | None) -> str:
    spans = layer.spans(shape)
    if spans is not None and [type(span) for span in spans] != [Span, Span]:
        raise CnnjaxError("spans must return cnnjax.Window.of(size, stride, padding).spans(shape)")
    normal = functools.partial(np.random.default_rng(0).standard_normal, dtype="f4")
    weights = layer.initial_weights(normal, shape)

    untrained = [key for key in weights if not layer.role(key).trained]

    def both_ways(weights: Weights, x: Array, mode: Mode) -> Any:
        y = layer.forward(weights, x, mode)
        if not mode.batch_last and jnp.shape(y) != (BATCH, *layer.output_shape(shape)):
            raise CnnjaxError(
                f"forward returns N×{dimensions(jnp.shape(y)[1:])}, "
                f"but output_shape says {dimensions(layer.output_shape(shape))}"
            )
        derivatives = None
        if gradients == "delta":
            derivatives = layer.backward(weights, x, y, y, mode)
            _check_derivatives(derivatives, weights, x, untrained)
        elif gradients == "autodiff":
            derivatives = jax.vjp(functools.partial(layer.forward, mode=mode), weights, x)[1](y)
        return y, derivatives, layer.statistics(weights, x, mode)

    def every_mode(weights: Weights, x: Array) -> list[Any]:
        keys = jax.random.split(jax.random.key(0), BATCH) if layer.random else None
        return [
            both_ways(weights, x.swapaxes(0, -1) if last else x, Mode(train, keys, None, last))
            for last in sorted({False, layer.any_layout})
            for train in (False, True)
        ]

    program = jax.jit(every_mode).lower(weights, jax.ShapeDtypeStruct((BATCH, *shape), "float32"))
    content = hashlib.sha256(f"{program.as_text()} {untrained}".encode())
    for array in jax.tree.leaves(weights):
        content.update(np.asarray(array).tobytes())
    return content.hexdigest()


def _check_derivatives(
    derivatives: Any, weights: Weights, x: Array, optional: Iterable[str]
) -> None:
    is_pair = isinstance(derivatives, tuple | list) and len(derivatives) == 2
    if not (is_pair and isinstance(derivatives[0], dict)):
        raise CnnjaxError("backward must return ({weight's name: its gradient}, the input's δ)")
    grads, d_x = derivatives
    if not weights.keys() - set(optional) <= grads.keys() <= weights.keys():
        raise CnnjaxError(f"backward gives gradients for {list(grads)}, not {list(weights)}")
    pairs = {f"'{key}'": (grads[key], weights[key]) for key in grads} | {"the input": (d_x, x)}
    for what, (got, want) in pairs.items():
        if jnp.shape(got) != jnp.shape(want):
            raise CnnjaxError(
                f"backward gives the shape {jnp.shape(got)} for {what}, which has {jnp.shape(want)}"
            )


def _probe(name: str, layer: Layer, shape: Shape, params: Params) -> list[float]:
    x = np.sin(np.arange(math.prod(shape)) ** 1.5).reshape(1, *shape).astype("f4")
    weights = jax.tree.map(jnp.asarray, params.get(name, {}))
    with blaming(name), short_errors():
        y = np.ravel(layer.forward(weights, jnp.asarray(x), Mode()))
    places = np.arange(PROBED_VALUES) * 7919 % len(y)  # a prime, to meet every channel
    return [*y[places].tolist(), float(np.abs(y).mean())]


def probe(net: Network, params: Params) -> dict[str, list[float]]:
    """A few of each custom layer's outputs for a fixed input. A checkpoint keeps them."""
    return {name: _probe(name, layer, shape, params) for name, layer, shape in custom_layers(net)}


def check_unchanged(net: Network, params: Params, before: dict[str, list[float]]) -> None:
    for name, layer, shape in (named for named in net if named[0] in before):
        margin = PROBE_TOLERANCE * np.abs(np.nan_to_num(before[name])).max() + 1e-6
        now = _probe(name, layer, shape, params)
        if not np.allclose(now, before[name], 0, margin, equal_nan=True):
            raise CnnjaxError(
                f"the code of {name} computes something else than when it was trained; "
                "restore that code, or train again"
            )
