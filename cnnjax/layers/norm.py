"""Batch normalisation. Its running mean and variance travel with the weights, untrained."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cnnjax.errors import CnnjaxError, check_flag, check_fraction
from cnnjax.geometry import Shape
from cnnjax.layers.base import Layer, Mode, Normal, Role, Weights

STATISTICS = ("mean", "variance")
Moments = tuple[Array, Array]


def precise(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


@dataclass(frozen=True)
class BatchNorm(Layer):
    type_name = "norm"
    any_layout = True
    mixes_examples = True
    momentum: float = 0.9
    """The share of the running statistics that a step keeps."""
    epsilon: float = 1e-5
    scale: bool = True
    """False keeps the scale at 1."""

    def __post_init__(self) -> None:
        check_fraction("momentum", self.momentum)
        check_flag("scale", self.scale)
        if not isinstance(self.epsilon, int | float) or self.epsilon <= 0:
            raise CnnjaxError(f"epsilon must be a number above 0, not {self.epsilon!r}")

    def role(self, key: str) -> Role:
        if key in STATISTICS:
            return Role.STATISTIC
        return Role.FROZEN if key == "scale" and not self.scale else super().role(key)

    def initial_weights(self, normal: Normal, shape: Shape) -> Weights:
        starts = {"scale": 1, "b": 0, "mean": 0, "variance": 1}
        return {name: np.full(shape[-1], start, "f4") for name, start in starts.items()}

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        return self._normalise(weights, self._moments(weights, x, mode), x, mode)

    def _normalise(self, weights: Weights, moments: Moments, x: Array, mode: Mode) -> Array:
        scale, shift = (mode.per_channel(weights[name], x) for name in ("scale", "b"))
        return (self._standardise(moments, x, mode) * scale + shift).astype(x.dtype)

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        moments, delta = self._moments(weights, x, mode), precise(delta)
        grads = self._to_weights(weights, moments, x, delta, mode)
        return grads, self._to_input(weights, moments, x, delta, grads, mode)

    def _to_weights(
        self, weights: Weights, moments: Moments, x: Array, delta: Array, mode: Mode
    ) -> Weights:
        totals = self.totals(mode, delta, delta * self._standardise(moments, x, mode))
        total, along = (own.astype(weights["b"].dtype) for own in totals)
        still = {name: jnp.zeros_like(weights[name]) for name in STATISTICS}
        return still | {"scale": along, "b": total}

    def _to_input(
        self, weights: Weights, moments: Moments, x: Array, delta: Array, grads: Weights, mode: Mode
    ) -> Array:
        if mode.train:
            # Every input also moves the batch's mean and variance.
            means = jnp.stack([grads["b"], grads["scale"]]) / (x.size // grads["b"].size)
            means = lax.pmean(means, mode.devices) if mode.devices else means
            by_mean, by_variance = (mode.per_channel(mean, x) for mean in jnp.unstack(means))
            delta = delta - by_mean - self._standardise(moments, x, mode) * by_variance
        gain = weights["scale"] * lax.rsqrt(moments[1] + self.epsilon)
        return (delta * mode.per_channel(gain, x)).astype(x.dtype)

    def statistics(self, weights: Weights, x: Array, mode: Mode) -> Weights:
        return {
            name: self.momentum * weights[name] + (1 - self.momentum) * value
            for name, value in zip(STATISTICS, self._moments(weights, x, mode), strict=True)
        }

    def totals(self, mode: Mode, *arrays: Array) -> list[Array]:
        return [mode.sum_per_channel(array) for array in arrays]

    def device_moments(self, x: Array, mode: Mode) -> Moments:
        """Each channel's mean and variance, over this device's part of the batch."""
        count = x.size // x.shape[0 if mode.batch_last else -1]
        mean = mode.sum_per_channel(x) / count
        return mean, mode.sum_per_channel(jnp.square(x - mode.per_channel(mean, x))) / count

    def _moments(self, weights: Weights, x: Array, mode: Mode) -> Moments:
        if not mode.train:
            return lax.stop_gradient((weights["mean"], weights["variance"]))
        mean, variance = self.device_moments(precise(x), mode)
        if not mode.devices:
            return mean, variance
        parts = lax.all_gather(jnp.stack([mean, variance]), mode.devices)  # one exchange for both
        means, variances = jnp.unstack(parts, axis=1)
        return means.mean(0), variances.mean(0) + means.var(0)

    def _standardise(self, moments: Moments, x: Array, mode: Mode) -> Array:
        mean, variance = moments
        centred = precise(x) - mode.per_channel(mean, x)
        return centred * mode.per_channel(lax.rsqrt(variance + self.epsilon), x)
