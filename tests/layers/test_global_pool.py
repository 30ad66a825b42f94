import jax
import numpy as np
import pytest

import cnnjax as cj
from cnnjax.network import initial_params
from tests.layers.test_properties import compare

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize(
    ("kind", "value", "gradient"), [("max", 2, [0, 1, 0, 0]), ("avg", 1.75, [0.25] * 4)]
)
def test_worked_figures(kind, value, gradient):
    net, image = cj.Network((2, 2, 1), [cj.GlobalPool(kind)]), np.float64([1, 2, 2, 2])
    output, back = cj.delta_vjp(net, {}, image.reshape(2, 2, 1))
    assert (output.tolist(), back([1])[1].ravel().tolist()) == ([value], gradient)


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_it_is_right_on_every_platform_ties_included(kind):
    layers = [cj.Conv(8, 3, 1, 1), cj.Activation(), cj.GlobalPool(kind), cj.Dense(2)]
    net, rng = cj.Network((8, 7, 8), layers), np.random.default_rng(0)
    params = jax.tree.map(lambda w: w.astype(float), initial_params(net, rng.standard_normal))
    compare(net, params, np.ones((3, 8, 7, 8)), ["cpu", "gpu"])
    pool = cj.summarize(net).layers[2]
    assert (pool.output_shape, pool.local_field, pool.receptive_field) == ((8,), (8, 7), (10, 9))
