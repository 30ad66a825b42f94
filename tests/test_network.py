import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cnnjax as cj
from tests.helpers import assert_close

NET = cj.Network((8, 6, 2), [cj.Conv(3, 3), cj.Activation("relu"), cj.Pool("max"), cj.Dense(4)])
IMAGES = np.random.default_rng(0).standard_normal((5, 8, 6, 2), "f4")


def test_weights_have_the_documented_layout():
    assert jax.tree.map(jnp.shape, cj.init(NET, jax.random.key(0))) == {
        "conv1": {"w": (3, 3, 2, 3), "b": (3,)},
        "fc1": {"w": (18, 4), "b": (4,)},
    }


@pytest.mark.parametrize("lowering", ["lax", "auto"])
def test_apply_works_under_jit_and_vmap(lowering):
    def apply(params, images):
        return cj.apply(NET, params, images, lowering=lowering)

    several = jax.jit(jax.vmap(lambda key: cj.init(NET, key)))(jax.random.split(jax.random.key(0)))
    second = jax.tree.map(lambda w: w[1], several)
    want = jax.jit(cj.apply, static_argnums=0)(NET, second, IMAGES)
    assert_close(jax.jit(jax.vmap(apply, (0, None)))(several, IMAGES)[1], want)
    assert_close(jax.jit(jax.vmap(apply, (None, 0)))(second, IMAGES), want)


def test_delta_rules_never_ask_jax_for_a_derivative(monkeypatch):
    for name in "grad", "vjp", "jvp", "linear_transpose", "value_and_grad":
        monkeypatch.delattr(jax, name)
    layers = [
        cj.Conv(2),
        cj.BatchNorm(),
        cj.Activation("gelu"),
        cj.Local(2, 2),
        cj.Pool(),
        cj.Dense(2),
    ]
    net = cj.Network((8, 6, 2), layers)

    def gradients(key):
        logits, back = cj.delta_vjp(net, cj.init(net, key), IMAGES, train=True)
        return back(logits)

    program = str(jax.make_jaxpr(gradients)(jax.random.key(0)))
    assert "conv_general_dilated" in program
    assert "select_and_scatter" not in program


def test_layers_are_values_and_kinds_differ():
    assert cj.Conv(2, [3, 3], 1) == cj.Conv(2, 3, (1, 1)) != cj.Local(2, 3, 1)
    assert hash(cj.Network.from_description(NET.describe())) == hash(NET)


def test_dropout_is_off_unless_training_and_keeps_the_mean():
    net, ones = cj.Network((50, 50, 2), [cj.Dropout(0.25)]), np.ones((4, 50, 50, 2), "f4")
    assert (cj.apply(net, {}, ones) == 1).all()
    dropped = cj.apply(net, {}, ones, train=True, key=jax.random.key(0))
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert dropped.mean() == pytest.approx(1, abs=0.02)
    assert (dropped[0] != dropped[1]).any()
    with pytest.raises(cj.CnnjaxError, match="needs a random key"):
        cj.apply(net, {}, ones, train=True)


def test_batch_norm_standardises_and_tracks_its_statistics():
    net = cj.Network((1, 1, 1), [cj.BatchNorm(momentum=0.5, epsilon=1e-12)])
    params, x = cj.init(net, jax.random.key(0)), np.float32([1, 5]).reshape(2, 1, 1, 1)
    assert cj.apply(net, params, x, train=True).ravel().tolist() == pytest.approx([-1, 1])
    moved = cj.update_statistics(net, params, x)
    assert (moved["norm1"]["mean"][0], moved["norm1"]["variance"][0]) == (1.5, 2.5)
    assert cj.apply(net, moved, x)[1].item() == pytest.approx(3.5 / 2.5**0.5)


def test_identity_filters_pass_their_channels_through():
    net = cj.Network((8, 6, 2), [cj.Conv(3, 3, padding="same", init="identity")])
    z = cj.apply(net, cj.init(net, jax.random.key(0)), IMAGES)
    assert_close(z[..., :2], jnp.array(IMAGES))
    assert z[..., 2].std() > 0.3


def test_images_of_the_wrong_shape_are_refused():
    with pytest.raises(cj.CnnjaxError, match="takes images of N×8×6×2, not 5×6×8×2"):
        cj.apply(NET, {}, IMAGES.swapaxes(1, 2))


def test_importing_loads_no_heavy_package_and_changes_no_setting():
    code = """
import os, sys, jax
before = dict(jax.config.values), dict(os.environ)
import cnnjax
[getattr(cnnjax, name) for name in cnnjax.__all__]
assert (dict(jax.config.values), dict(os.environ)) == before
assert not {"hydra", "mlflow", "tensorflow_datasets", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, env={})


def test_dropouts_draws_are_independent_across_units_examples_and_layers():
    net = cj.Network((16, 16, 4), [cj.Dropout(), cj.Dropout()])
    options = {"train": True, "key": jax.random.key(0)}
    ones = np.ones((2000, *net.input_shape), "f4")
    first = cj.Network(net.input_shape, net.layers[:1])
    kept = np.array(cj.apply(first, {}, ones, **options) > 0).reshape(len(ones), -1)
    for draws in kept, kept.T:
        pairs = np.corrcoef(draws)[np.triu_indices(len(draws), 1)] * np.sqrt(draws.shape[1])
        assert pairs.std() == pytest.approx(1, abs=0.02)
        assert np.abs(pairs).max() < 6
    assert np.mean(cj.apply(net, {}, ones, **options) > 0) == pytest.approx(0.25, abs=0.002)


def test_the_cpus_batch_norm_keeps_a_small_spread_beside_a_large_mean():
    net = cj.Network((12, 8, 2), [cj.Pool("max", 1), cj.BatchNorm()])
    x, params = 1000 + IMAGES[:, :4, :4].repeat(3, 1).repeat(2, 2), cj.init(net, jax.random.key(0))
    want = (x - x.mean((0, 1, 2), float)) / x.std((0, 1, 2), float)
    assert_close(np.array(cj.apply(net, params, x, train=True, lowering="cpu")), want, 1e-3)
