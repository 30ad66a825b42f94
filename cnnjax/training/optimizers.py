"""optax optimizers whose rates are arrays, so trials that differ in them share a program."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax

from cnnjax.config import OptimizerConfig
from cnnjax.layers.base import Role
from cnnjax.network import Params

TICKS = 1_000_000
"""A schedule rises over this many ticks and falls over as many, whatever the number of steps."""


def warmup(config: OptimizerConfig) -> float:
    """The share of the steps over which the learning rate climbs to its peak."""
    return config.warmup or (0.3 if config.schedule == "one_cycle" else 0)


@dataclass(frozen=True)
class Method:
    """The part of an optimizer's settings that shapes the program."""

    name: str
    schedule: str
    nesterov: bool
    has_momentum: bool
    has_decay: bool
    has_warmup: bool

    @classmethod
    def of(cls, config: OptimizerConfig) -> "Method":
        flags = config.nesterov, config.momentum > 0, config.weight_decay > 0, warmup(config) > 0
        return cls(config.name, config.schedule, *flags)

    def rate(self, progress: Any, warmup: Any) -> Any:
        """The share of the learning rate in force when this share of the steps is done."""
        falling = {
            "cosine": optax.cosine_decay_schedule(1.0, TICKS),
            "linear": optax.linear_schedule(1.0, 0.0, TICKS),
        }.get(self.schedule, optax.constant_schedule(1.0))
        if not self.has_warmup:
            return falling(TICKS * progress)
        after = 1 + (progress - warmup) / (1 - warmup)
        ticks = TICKS * jnp.where(progress < warmup, progress / warmup, after)
        if self.schedule == "one_cycle":
            return optax.cosine_onecycle_schedule(2 * TICKS, 1.0, 0.5)(ticks)
        return optax.join_schedules([optax.linear_schedule(0, 1, TICKS), falling], [TICKS])(ticks)

    def build(
        self, rates: Mapping[str, Any], progress: Any, roles: Params
    ) -> optax.GradientTransformation:
        rate, momentum = self.rate(progress, rates["warmup"]), rates["momentum"]
        decay = optax.identity()
        if self.has_decay:
            decayed = jax.tree.map(lambda role: role.decayed, roles)
            mask = None if self.name == "muon" else decayed  # all that Muon gets is decayed
            decay = optax.add_decayed_weights(rates["weight_decay"], mask)
        descend = optax.scale(-rate * rates["lr"])
        adam = optax.scale_by_adam(momentum, rates["beta2"], nesterov=self.nesterov)
        if self.name == "sgd":
            velocity = (
                optax.trace(momentum, self.nesterov) if self.has_momentum else optax.identity()
            )
            return optax.chain(decay, velocity, descend)
        if self.name == "adam":
            return optax.chain(decay, adam, descend)
        if self.name == "adamw":
            return optax.chain(adam, decay, descend)
        muon = optax.contrib.scale_by_muon(beta=momentum, weight_dimension_numbers=_as_matrices)
        rest = optax.chain(adam, optax.scale(-rate * rates["rest_lr"]))
        return optax.partition(
            {True: optax.chain(muon, decay, descend), False: rest},
            jax.tree.map(lambda role: role is Role.WEIGHT, roles),
        )


def _as_matrices(params: Params) -> Params:
    return jax.tree.map(
        lambda w: optax.contrib.MuonDimensionNumbers(tuple(range(w.ndim - 1)), w.ndim - 1), params
    )
