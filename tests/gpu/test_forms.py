"""The GPU's forms, run on the CPU against the definition."""

import functools

import jax
import numpy as np
import pytest

import cnnjax as cj
from cnnjax.lowerings import stacked
from cnnjax.network import initial_params
from cnnjax.passes import trace
from tests.helpers import assert_close

pytestmark = pytest.mark.usefixtures("float64")
RELU = cj.Activation("relu")


def whole_numbers(net, rng, batch):
    """Small ones, which make ties and exact zeros common."""
    whole = lambda shape: rng.integers(-1, 2, shape) * 1.0  # noqa: E731
    params = jax.tree.map(lambda w: whole(w.shape), initial_params(net, whole))
    return params, whole((batch, *net.input_shape)), whole((batch, *net.output_shape))


def by_autodiff(steps, params, images, delta):
    y, back = jax.vjp(lambda *point: trace(*point, cj.Mode(), steps).output, params, images)
    return y, *back(delta)


def by_rules(steps, params, images, delta):
    forward = trace(params, images, cj.Mode(), steps)
    grads, deltas = forward.backward(delta)
    return forward.output, grads, deltas[0]


def compiled(way, steps):
    return jax.jit(functools.partial(way, steps))


def forms(steps):
    return {type(step.layer).__name__ for step in steps}


@pytest.mark.parametrize(
    ("shape", "layers"),
    [
        ((9, 8, 1), [cj.Conv(3, 3), RELU, cj.Pool("max")]),
        ((11, 13, 2), [cj.Conv(4, (2, 3), (2, 1), 1), RELU, cj.Pool("l2", (2, 3))]),
        ((12, 9, 3), [cj.Conv(12, 4, 2, "same", bias=False), cj.Pool("avg")]),
        ((10, 11, 1), [cj.Conv(2, 2, (1, 2), (2, 0)), cj.Activation("gelu"), cj.Pool("max", 3)]),
        ((7, 7, 1), [cj.Conv(5, 3, 2), cj.Activation("tanh"), cj.Pool("sum", (1, 2))]),
        ((8, 8, 1), [cj.Conv(4, 3), RELU, cj.Pool("max"), cj.Dense(20), RELU, cj.Dense(3)]),
    ],
)
def test_tiles_equal_the_definition_ties_included(shape, layers):
    net = cj.Network(shape, layers)
    point, steps = whole_numbers(net, np.random.default_rng(0), 12), net.steps("gpu", True)
    assert {"TiledConv", "TilePool"} <= forms(steps)
    want = compiled(by_autodiff, net.steps("lax"))(*point)
    for way in by_autodiff, by_rules:
        assert_close(compiled(way, steps)(*point), want, 1e-9)


def test_tiles_give_the_weights_gradient_on_flat_regions():
    """There rounding may move a maximum among equal patches."""
    net = cj.Network((12, 12, 1), [cj.Conv(4, 3), RELU, cj.Pool("max"), cj.Dense(2)])
    rng = np.random.default_rng(0)
    images = np.kron(rng.integers(-1, 2, (3, 2, 2, 1)), np.ones((1, 6, 6, 1)))
    params = jax.tree.map(np.float64, initial_params(net, rng.standard_normal))
    point = params, images, rng.standard_normal((3, 2))
    got, want = (compiled(by_autodiff, net.steps(own, True))(*point)[:2] for own in ("gpu", "lax"))
    assert_close(got, want, 1e-9)
    assert "TiledConv" not in forms(net.steps("gpu"))


@pytest.mark.parametrize(
    ("most_values", "conv", "images_axis"),
    [
        (stacked.MOST_PATCH_VALUES, cj.Conv(4, (3, 2), (2, 1), (1, 2)), 0),
        (stacked.MOST_PATCH_VALUES, cj.Conv(4, 2, 3, "same", 2), 0),
        (stacked.MOST_PATCH_VALUES, cj.Conv(4, 3), None),
        (stacked.MOST_PATCH_VALUES, cj.Conv(4, 3, groups=2), 0),
        (0, cj.Conv(4, (3, 2), 2, 1), 0),
    ],
)
def test_stacked_trials_equal_the_definition_without_more_groups(
    monkeypatch, most_values, conv, images_axis
):
    monkeypatch.setattr(stacked, "MOST_PATCH_VALUES", most_values)
    net, rng = cj.Network((8, 9, 8), [conv, RELU, cj.Pool("max")]), np.random.default_rng(0)
    trials = [whole_numbers(net, rng, 2) for _ in range(3)]
    params, images, delta = jax.tree.map(lambda *arrays: np.stack(arrays), *trials)
    point = params, images if images_axis == 0 else images[0], delta

    def program(way, lowering):
        of_one = functools.partial(way, net.steps(lowering))
        return jax.jit(jax.vmap(of_one, (0, images_axis, 0)))

    def has_more_groups(function):
        return f"feature_group_count = {3 * conv.groups} " in function.lower(*point).as_text()

    definition = program(by_autodiff, "lax")
    assert has_more_groups(definition) or images_axis is None
    for way in by_autodiff, by_rules:
        ours = program(way, "gpu")
        assert not has_more_groups(ours)
        assert_close(ours(*point), definition(*point), 1e-9)
