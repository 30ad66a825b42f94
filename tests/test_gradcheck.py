from dataclasses import dataclass

import jax
import jax.numpy as jnp
import pytest

import cnnjax as cj
from cnnjax import gradcheck


@dataclass(frozen=True)
class RotatedGradient(cj.Conv):
    """The weight rule that some texts give, which belongs to true convolution."""

    def to_weights(self, w, x, delta):
        return super().to_weights(w, x, delta)[::-1, ::-1]


@dataclass(frozen=True)
class NotANumber(cj.Activation):
    def backward(self, weights, x, y, delta, mode):
        return {}, delta * jnp.nan


def test_every_kind_of_layer_passes_at_float64_tolerance():
    layers = [
        cj.Conv(3, (3, 2), 2, "same"),
        cj.BatchNorm(),
        cj.Activation("gelu"),
        cj.Pool("l2", 3, 2, 1),
    ]
    layers += [cj.Local(2, 2), cj.Dropout(0.2), cj.Dense(3, init="zeros")]
    check = cj.check_gradients(cj.Network((9, 10, 2), layers), "quadratic")
    assert check.failed == []
    assert list(check.errors)[:8] == [
        *("conv1", "norm1", "act1", "pool1", "local1", "dropout1", "fc1", "quadratic loss")
    ]


@pytest.mark.parametrize(("wrong", "name"), [(RotatedGradient(2), "conv2"), (NotANumber(), "act1")])
def test_a_wrong_rule_fails_and_is_the_only_layer_named(wrong, name):
    check = cj.check_gradients(
        cj.Network((7, 7, 1), [cj.Conv(2), wrong, cj.Dense(2)]), lowering="lax"
    )
    assert check.failed == [name, "whole network (lax)"]


def test_a_strided_grouped_convolution_does_not_abort_the_compiler():
    net = cj.Network((8, 3, 6), [cj.Conv(6, 2, 2, (1, 0), groups=6)])
    assert not cj.check_gradients(net, lowering="lax").failed


def test_it_runs_on_the_first_cpu_device_whatever_the_default(monkeypatch):
    seen, nudged = [], gradcheck._nudged
    monkeypatch.setattr(
        gradcheck, "_nudged", lambda *a: seen.append(jnp.zeros(1).device) or nudged(*a)
    )
    with jax.default_device(jax.devices("cpu")[1]):
        cj.check_gradients(cj.Network((2, 2, 1), [cj.Dense(2)]))
    assert seen == jax.devices("cpu")[:1]
