"""The forward pass and the delta rules: one loop each over a network's steps."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cnnjax.layers.base import Mode, Weights
from cnnjax.lowerings import Step

Params = dict[str, Weights]


def gather(values: Sequence[Any], inputs: tuple[int, ...]) -> Any:
    """A layer's `x`: one array or, for a block, a tuple of its branches' outputs."""
    return tuple(values[index] for index in inputs) if inputs[1:] else values[inputs[0]]


@dataclass(frozen=True)
class Trace:
    """One forward pass, with everything that the delta rules need to walk back along it."""

    params: Params
    steps: tuple[Step, ...]
    modes: list[Mode]
    values: list[Array]
    """The images, then each step's output."""

    @property
    def output(self) -> Array:
        return self.values[-1]

    def statistics(self) -> Params:
        """New values for the arrays that follow the data instead of a gradient."""
        updates = {}
        for step, mode in zip(self.steps, self.modes, strict=True):
            if step.layer.keeps_statistics and mode.train:
                x = gather(self.values, step.inputs)
                if mode.devices and not step.layer.mixes_examples:  # it knows nothing of devices
                    axis = x.ndim - 1 if mode.batch_last else 0
                    x = lax.all_gather(x, mode.devices, axis=axis, tiled=True)
                updates[step.name] = step.layer.statistics(self.params.get(step.name, {}), x, mode)
        return {name: update for name, update in updates.items() if update}

    def backward(self, delta: Array) -> tuple[Params, list[Array]]:
        """The gradient of the weights, and the derivative by each of `values`."""
        grads: Params = {name: {} for name in self.params}
        deltas = {len(self.steps): delta}
        for index, step in reversed(list(enumerate(self.steps))):
            x, y = gather(self.values, step.inputs), self.values[index + 1]
            weights, mode = self.params.get(step.name, {}), self.modes[index]
            step_grads, d_x = step.layer.backward(weights, x, y, deltas[index + 1], mode)
            grads.get(step.name, {}).update(step_grads)
            # A value that feeds several branches gets the sum of what they send back.
            for source, part in zip(step.inputs, jax.tree.leaves(d_x), strict=True):
                deltas[source] = jnp.add(deltas[source], part) if source in deltas else part
        return grads, [deltas[index] for index in range(len(self.values))]


def trace(params: Params, images: Array, mode: Mode, steps: tuple[Step, ...]) -> Trace:
    modes, values = [], [images]
    for step in steps:
        train = mode.train and not step.frozen
        modes.append(Mode(train, _keys(step, mode), mode.devices, step.batch_last))
        x = gather(values, step.inputs)
        values.append(step.forward(params.get(step.name, {}), x, modes[-1]))
    return Trace(params, steps, modes, values)


def _keys(step: Step, mode: Mode) -> Array | None:
    """A layer's keys come from its name, so every lowering draws the same."""
    if mode.keys is None or not step.layer.random:
        return None
    salt = np.uint32(zlib.crc32(step.name.encode()))
    return jax.vmap(jax.random.fold_in, (0, None))(mode.keys, salt)
