"""One pure training step."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from cnnjax.execution.augment import augment
from cnnjax.execution.devices import sum_over
from cnnjax.execution.forward import Batch, Forward, Scaling
from cnnjax.execution.runtime import as_one_kernel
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
    brief: bool = False
    """It runs for so short a time that the update's many small loops are better compiled as one."""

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
        compact = self.brief and self.forward.platform.is_host and self.method.name != "muon"
        update = self._update_as_one_kernel if compact else self._update
        new = update(state._replace(params=weights), grads, hyper)
        return new._replace(params=merge(merge(state.params, statistics), new.params)), loss

    def _update_as_one_kernel(self, state: State, grads: Params, hyper: Hyperparameters) -> State:
        # Some rates go unused, so they travel in one vector. Nor may a gradient become a constant.
        rates, unpack = ravel_pytree(hyper._replace(scaling=None, layers={}))  # type: ignore[arg-type]
        update = as_one_kernel(lambda state, grads, own: self._update(state, grads, unpack(own)))
        return update(state, lax.optimization_barrier(grads), rates)

    def _update(self, state: State, grads: Params, hyper: Hyperparameters) -> State:
        optimizer = self.optimizer(hyper, state.step)
        updates, moments = optimizer.update(grads, state.optimizer, state.params)
        return State(optax.apply_updates(state.params, updates), moments, state.step + 1)

    def _loss(self, z: Array, batch: Batch, smoothing: Any) -> tuple[Array, Array]:
        """The batch's weighted loss, and its derivative by the network's output."""
        loss, logits, classes = LOSSES[self.forward.loss], z.astype(jnp.float32), z.shape[1]
        targets, weight = jax.nn.one_hot(batch["label"], classes, dtype="f4"), batch["weight"]
        targets = targets * (1 - smoothing) + smoothing / classes

        def total(logits: Array) -> Array:
            return (loss.value(logits, targets) * weight).sum()

        if self.gradients == "delta":
            value, delta = total(logits), loss.delta(logits, targets) * weight[:, None]
        else:
            value, delta = jax.value_and_grad(total)(logits)
        return value, delta.astype(z.dtype)

    def _gradients(
        self,
        devices: str | None,
        images: Array,
        params: Params,
        hyper: Hyperparameters,
        batch: Batch,
    ) -> tuple[tuple[Array, Params], Params]:
        net, chosen = self.forward.network, self.forward.pick(images, batch["index"])
        x = self.forward.inputs(augment(self.forward.augment, chosen, batch), hyper.scaling)
        keys = None
        if "key" in batch:
            keys = jax.random.wrap_key_data(batch["key"], impl="threefry2x32")

        def run(weights: Params) -> Trace:
            whole = merge(params, weights) | hyper.layers
            return trace(whole, x, Mode(True, keys, devices), self.forward.steps)

        if self.gradients == "delta":
            forward = run({})
            value, delta = self._loss(forward.output, batch, hyper.label_smoothing)
            grads, _ = forward.backward(delta)
            grads = trained(net, {name: grads[name] for name in params})
            return (value, grads), forward.statistics()

        def outputs(weights: Params) -> tuple[Array, Params]:
            forward = run(weights)
            return forward.output, forward.statistics()

        z, pull_back, statistics = jax.vjp(outputs, trained(net, params), has_aux=True)
        value, delta = self._loss(z, batch, hyper.label_smoothing)
        return (value, pull_back(delta)[0]), statistics
