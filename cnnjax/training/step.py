"""One pure training step."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from cnnjax.execution.augment import augment
from cnnjax.execution.devices import sum_over
from cnnjax.execution.forward import Batch, Forward, Scaling
from cnnjax.layers import Mode
from cnnjax.losses import LOSSES
from cnnjax.network import Params, merge, trained
from cnnjax.passes import Trace, trace
from cnnjax.training.optimizers import Method


class State(NamedTuple):
    params: Params
    optimizer: Any
    step: Any


class Hyperparameters(NamedTuple):
    """The settings that reach the program as arrays."""

    optimizer: dict[str, Any]
    label_smoothing: Any
    total_steps: Any
    scaling: Scaling
    layers: Params
    """A dropout's rate or a pool's kind, which the layer reads as it would a weight."""


@dataclass(frozen=True)
class Recipe:
    """Everything static about a step. Trials with equal recipes share one compilation."""

    forward: Forward
    gradients: str
    method: Method
    body: Forward | None = None
    """Frozen layers whose features are computed beforehand, and are `forward`'s images."""

    def optimizer(self, hyper: Hyperparameters, step: Any) -> optax.GradientTransformation:
        roles = trained(self.forward.network, self.forward.network.roles)
        return self.method.build(hyper.optimizer, step / hyper.total_steps, roles)

    def chunking(self, examples: int) -> tuple[int, int]:
        """A device's part of a batch as (chunks, examples in each), perhaps with some to spare."""
        limit = self.forward.cost.chunk
        if limit is None or self.forward.network.mixes_examples:
            return 1, examples
        chunks = -(-examples // limit)
        return chunks, -(-examples // chunks)

    def step(
        self, devices: str | None, images: Array, state: State, hyper: Hyperparameters, batch: Batch
    ) -> tuple[State, Array]:
        """The next state, and the batch's weighted loss. `devices` names the mesh axis, if any."""
        of_chunk = functools.partial(self._gradients, devices, images, state.params, hyper)
        weights = trained(self.forward.network, state.params)
        chunks, size = self.chunking(len(batch["index"]))
        if chunks == 1:
            sums, statistics = of_chunk(batch)
        else:

            def add(sums: Any, chunk: Batch) -> tuple[Any, None]:
                return jax.tree.map(jnp.add, sums, of_chunk(chunk)[0]), None

            parts = jax.tree.map(lambda x: x.reshape(chunks, size, *x.shape[1:]), batch)
            zeros = jnp.float32(0), jax.tree.map(jnp.zeros_like, weights)
            sums, statistics = lax.scan(add, zeros, parts)[0], {}
        loss, grads = sum_over(devices, sums) if devices else sums
        optimizer = self.optimizer(hyper, state.step)
        updates, moments = optimizer.update(grads, state.optimizer, weights)
        params = merge(merge(state.params, statistics), optax.apply_updates(weights, updates))
        return State(params, moments, state.step + 1), loss

    def _gradients(
        self,
        devices: str | None,
        images: Array,
        params: Params,
        hyper: Hyperparameters,
        batch: Batch,
    ) -> tuple[tuple[Array, Params], Params]:
        net, loss = self.forward.network, LOSSES[self.forward.loss]
        chosen = self.forward.pick(images, batch["index"])
        x = self.forward.inputs(augment(self.forward.augment, chosen, batch), hyper.scaling)
        keys = None
        if "key" in batch:
            keys = jax.random.wrap_key_data(batch["key"], impl="threefry2x32")
        classes, smoothing = net.output_shape[0], hyper.label_smoothing
        targets = jax.nn.one_hot(batch["label"], classes, dtype=jnp.float32)
        targets = targets * (1 - smoothing) + smoothing / classes

        def run(params: Params) -> tuple[Array, Array, Trace]:
            mode = Mode(True, keys, devices)
            forward = trace(params | hyper.layers, x, mode, self.forward.steps)
            z = forward.output.astype(jnp.float32)
            return (loss.value(z, targets) * batch["weight"]).sum(), z, forward

        if self.gradients == "delta":
            value, z, forward = run(params)
            delta = loss.delta(z, targets) * batch["weight"][:, None]
            grads, _ = forward.backward(delta.astype(x.dtype))
            grads = trained(net, {name: grads[name] for name in params})
            return (value, grads), forward.statistics()

        def objective(weights: Params) -> tuple[Array, Params]:
            value, _, forward = run(merge(params, weights))
            return value, forward.statistics()

        gradient = jax.value_and_grad(objective, has_aux=True)
        (value, statistics), grads = gradient(trained(net, params))
        return (value, grads), statistics
