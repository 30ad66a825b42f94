"""Literal values, on every path: each lowering, by jax.vjp and by the delta rules."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cnnjax as cj


@pytest.fixture(
    params=[(low, rule) for low in ("lax", "cpu", "gpu") for rule in ("vjp", "delta")], ids=str
)
def through(request):
    lowering, rule = request.param

    def run(layer, image, delta, w=None):
        image = np.atleast_2d(np.float32(image))[None, :, :, None]
        net = cj.Network(image.shape[1:], [layer])
        params = {} if w is None else {"conv1": {"w": np.float32(w).reshape(1, -1, 1, 1)}}

        @jax.jit
        def both(params, image):
            if rule == "delta":
                y, back = cj.delta_vjp(net, params, image, lowering=lowering)
            else:
                y, back = jax.vjp(
                    functools.partial(cj.apply, net, lowering=lowering), params, image
                )
            return y, *back(jnp.float32(np.reshape(delta, y.shape)))

        y, grads, d_image = both(params, image)
        return y.ravel(), d_image.ravel(), grads

    return run


def test_a_tie_goes_to_the_first_maximum(through):
    assert through(cj.Pool("max", 2), [[1, 2], [2, 2]], [1])[1].tolist() == [0, 1, 0, 0]


def test_overlapping_maxima(through):
    assert through(cj.Pool("max", (1, 2), 1), [5, 3, 1, 2, 5], [1] * 4)[1].tolist() == [
        1,
        1,
        0,
        1,
        1,
    ]


def test_max_upsample(through):
    image = [[9, 0, 0, 0], [0, 0, 0, 9], [0, 9, 0, 0], [0, 0, 9, 0]]
    d_image = through(cj.Pool("max", 2), image, [[2, 8], [4, 6]])[1]
    assert d_image.reshape(4, 4).tolist() == [
        [2, 0, 0, 0],
        [0, 0, 0, 8],
        [0, 4, 0, 0],
        [0, 0, 6, 0],
    ]


def test_l2_and_its_zero_window(through):
    y, d_image, _ = through(cj.Pool("l2", (1, 4)), [3, 4, 0, 0, 0, 0, 0, 0], [1, 1])
    assert y.tolist() == [5, 0]
    assert d_image.tolist() == pytest.approx([0.6, 0.8, 0, 0, 0, 0, 0, 0])


def test_an_average_does_not_count_padding(through):
    y, d_image, _ = through(cj.Pool("avg", (1, 2), 1, "same"), [1, 2], [1, 1])
    assert (y.tolist(), d_image.tolist()) == ([1.5, 2], [0.5, 1.5])


def test_padding_never_wins_a_maximum(through):
    y, d_image, _ = through(cj.Pool("max", (1, 2), 1, (0, 1)), [-3, -1], [1, 2, 4])
    assert (y.tolist(), d_image.tolist()) == ([-3, -1, -1], [1, 6])


def test_a_strided_convolution(through):
    conv = cj.Conv(1, (1, 2), (1, 3), bias=False)
    y, d_image, grads = through(conv, [1, 2, 3, 4, 5, 6, 7], [1, 2], w=[1, 2])
    assert y.tolist() == [5, 14]
    assert d_image.tolist() == [1, 2, 0, 2, 4, 0, 0]
    assert grads["conv1"]["w"].ravel().tolist() == [9, 12]


@pytest.mark.parametrize("kind", ["max", "avg", "sum", "l2"])
def test_padded_pooling_differentiates_alike_under_jit(kind):
    net = cj.Network((5, 4, 1), [cj.Pool(kind, 3, 2, 1)])
    images = np.random.default_rng(0).standard_normal((2, 5, 4, 1), "f4")
    gradient = jax.grad(lambda x: (cj.apply(net, {}, x) ** 2).sum())
    np.testing.assert_allclose(jax.jit(gradient)(images), gradient(images), rtol=1e-5)


def test_the_losses_and_their_deltas():
    z, y = jnp.log(jnp.array([[1.0, 3.0]])), jnp.array([[0.0, 1.0]])
    entropy, quadratic = cj.LOSSES["cross_entropy"], cj.LOSSES["quadratic"]
    assert entropy.value(z, y)[0] == pytest.approx(-np.log(0.75))
    assert entropy.delta(z, y)[0].tolist() == pytest.approx([0.25, -0.25])
    assert quadratic.value(z, y)[0] == pytest.approx((0.5**2 + 0.25**2) / 2)
    assert quadratic.delta(z, y)[0].tolist() == pytest.approx([0.125, -0.046875], rel=1e-5)


def test_a_pool_of_nothing_but_padding_is_refused():
    with pytest.raises(cj.CnnjaxError, match=r"pool1: .* nothing but padding"):
        cj.Network((4, 4, 1), [cj.Pool("avg", 2, 2, 2)])
