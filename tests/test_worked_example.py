"""The image that docs/delta-rules.md carries by hand: every number is read from the page."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.signal import correlate2d

import cnnjax as cj
from experiments.figures import PAGE, arrays_on_page, figures

TEXT = PAGE.read_text("utf-8")
ON_PAGE = arrays_on_page()
IMAGES = {name: array[..., None].astype("f4") for name, array in ON_PAGE.items()}
LAYERS = [cj.Conv(1, window=2), cj.Activation("relu"), cj.Pool("max", 2)]
PARAMS = {"conv1": {"w": IMAGES["W"][..., None], "b": IMAGES["b"].ravel()}}


def network(start=0, end=3):
    return cj.Network(IMAGES["xza"[start]].shape, LAYERS[start:end])


def loss(net, params, x):
    return jnp.square(cj.apply(net, params, x) - IMAGES["t"]).sum() / 2


def by_the_rules(net, params, x):
    p, back = cj.delta_vjp(net, params, x)
    return back(p - IMAGES["t"])


def by_jax(net, params, x):
    return jax.grad(loss, (1, 2))(net, params, x)


def test_forward():
    for end, name in enumerate("zap", 1):
        assert_array_equal(cj.apply(network(0, end), PARAMS, IMAGES["x"]), IMAGES[name])
    assert loss(network(), PARAMS, IMAGES["x"]) == ON_PAGE["L"].item()
    assert_array_equal(ON_PAGE["p"] - ON_PAGE["t"], ON_PAGE["δp"])


@pytest.mark.parametrize("derivatives", [by_the_rules, by_jax])
def test_backward(derivatives):
    grads, d_x = derivatives(network(), PARAMS, IMAGES["x"])
    assert_array_equal(grads["conv1"]["w"].squeeze(), ON_PAGE["∂W"])
    assert grads["conv1"]["b"].item() == ON_PAGE["∂b"].item()
    assert_array_equal(d_x, IMAGES["δx"])
    for start, name in enumerate("za", 1):
        assert_array_equal(derivatives(network(start), {}, IMAGES[name])[1], IMAGES[f"δ{name}"])


def test_the_formulas_give_the_numbers():
    x, w, delta = (ON_PAGE[name] for name in ("x", "W", "δz"))
    assert_array_equal(correlate2d(x, w, "valid") + ON_PAGE["b"], ON_PAGE["z"])
    assert_array_equal(correlate2d(x, delta, "valid"), ON_PAGE["∂W"])
    assert_array_equal(correlate2d(np.pad(delta, 1), np.rot90(w, 2), "valid"), ON_PAGE["δx"])


def test_the_nudged_weight():
    claim = re.search(r"raise `W\[(\d),(\d)\]` by ([\d.]+) .* becomes ([\d.]+),", TEXT)
    w = PARAMS["conv1"]["w"].copy()
    w[int(claim[1]), int(claim[2])] += float(claim[3])
    nudged = loss(network(), {"conv1": PARAMS["conv1"] | {"w": w}}, IMAGES["x"])
    assert f"{nudged:.3f}" == claim[4]


def test_the_code_is_the_same_example():
    names = {}
    exec(re.search(r"```python\n(.*?)```", TEXT, re.S)[1], names)
    for variable, name in {"x": "x", "W": "W", "t": "t", "p": "p", "d_x": "δx"}.items():
        assert_array_equal(names[variable].squeeze(), ON_PAGE[name])


def test_the_figures_show_the_pages_numbers():
    for path, svg in figures().items():
        assert f"]({path.name})" in TEXT
        assert path.read_text("utf-8") == svg, "run python -m experiments.figures"
