"""Seeded random geometries: the definition, the delta rules and every lowering must agree."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
import scipy.signal

import cnnjax as cj
from cnnjax.execution.forward import Forward
from cnnjax.execution.runtime import compiler_options
from cnnjax.gradcheck import float64_options
from cnnjax.layers.linear import Product
from cnnjax.lowerings.any_pool import AnyPool
from cnnjax.lowerings.norm import NormThenMax
from cnnjax.lowerings.rules import CONV
from cnnjax.lowerings.steps import Step, SwapImages
from cnnjax.network import initial_params
from cnnjax.passes import trace
from tests.helpers import assert_close

pytestmark = pytest.mark.usefixtures("float64")
POOLS, ACTIVATIONS = ["max", "avg", "sum", "l2"], ["relu", "sigmoid", "tanh", "gelu"]
jit = functools.partial(jax.jit, compiler_options=float64_options())


def geometry(rng, largest):
    padding = ["valid", "same", tuple(rng.integers(0, 2, 2))][rng.integers(3)]
    return tuple(rng.integers(1, largest + 1, 2)), tuple(rng.integers(1, 4, 2)), padding


def random_network(seed):
    rng = np.random.default_rng(seed)
    while True:
        layers = [
            cj.Conv(rng.integers(1, 5), *geometry(rng, 4)),
            cj.Activation(ACTIVATIONS[seed // 4 % 4]),
            cj.Pool(POOLS[seed % 4], *geometry(rng, 3)),
            *[[cj.Local(2, *geometry(rng, 2))], [cj.BatchNorm()], [cj.Dropout(0.3)]][seed % 3],
            cj.Dense(3),
        ]
        try:
            return cj.Network((*rng.integers(5, 12, 2), rng.integers(1, 4)), layers)
        except cj.CnnjaxError:
            continue


def compare(net, params, images, lowerings):
    """The definition's output and gradients, once each lowering has been held to them."""
    options = {"train": True, "key": jax.random.key(1)}
    delta = np.random.default_rng(1).integers(-3, 4, (len(images), *net.output_shape)) * 1.0

    @jit
    def every_path(params, images):
        results = []
        for lowering in "lax", *lowerings:
            forward = functools.partial(cj.apply, net, lowering=lowering, **options)
            by_rule = cj.delta_vjp(net, params, images, lowering=lowering, **options)
            results += [(y, back(delta)) for y, back in (jax.vjp(forward, params, images), by_rule)]
        return results

    definition, *others = every_path(params, images)
    for other in others:
        assert_close(other, definition, 1e-9)
    return delta, others[0][1]


@pytest.mark.parametrize("seed", range(16))
def test_random_networks_match_jax_grad_and_finite_differences(seed):
    net, rng = random_network(seed), np.random.default_rng(seed)
    noise = lambda array: rng.standard_normal(np.shape(array))  # noqa: E731
    params = jax.tree.map(lambda w: w + 0.1 * noise(w), initial_params(net, rng.standard_normal))
    point = params, rng.standard_normal((3, *net.input_shape))
    delta, gradients = compare(net, *point, ["cpu", "gpu"])

    direction = jax.tree.map(noise, point)
    forward = jit(functools.partial(cj.apply, net, train=True, key=jax.random.key(1)))
    ahead, behind = (
        (forward(*jax.tree.map(lambda x, d, h=h: x + h * d, point, direction)) * delta).sum()
        for h in (1e-7, -1e-7)
    )
    slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradients, direction)))
    assert slope == pytest.approx(float(ahead - behind) / 2e-7, rel=1e-5, abs=1e-6)


RELU, NORM = cj.Activation("relu"), cj.BatchNorm()
FORMS = [
    ("Im2col", "PatchConv", (9, 8, 1), [cj.Conv(3, 3), RELU, cj.Pool("max", 2)]),
    (
        "Tiles",
        "TiledConv",
        (11, 13, 2),
        [cj.Conv(4, (2, 3), (2, 1), 1), RELU, cj.Pool("l2", (2, 3))],
    ),
    ("Tiles", "BandedConv", (12, 9, 1), [cj.Conv(2, 4, 2, "same"), cj.Pool("avg", 2)]),
    (
        "Im2col",
        "BandedConv",
        (9, 8, 5),
        [cj.Conv(2, (4, 3), (3, 2), 1), RELU, cj.Pool("max", 3, 2, 1)],
    ),
    ("Im2col", "StackableConv", (7, 7, 8), [cj.Conv(3, 1, 2), RELU, cj.Pool("max", 1, 2)]),
    ("Strips", "StackableConv", (6, 7, 8), [cj.Conv(4, 3, 1, "same"), RELU, cj.Pool("max", 2)]),
    ("Strips", "StackableConv", (20, 7, 8), [cj.Conv(2, (4, 2), (1, 2)), cj.Pool("sum", 2, 3)]),
    ("Strips", "StackableConv", (4, 4, 8), [cj.Conv(2, 2, 1, 3), RELU, cj.Pool("max", (9, 4))]),
    ("Strips", "StackableConv", (8, 8, 32), [cj.Conv(32, 3, 1, "same"), RELU, cj.Pool("max", 2)]),
    ("Winograd", "StackableConv", (8, 7, 8), [cj.Conv(9, 3, 1, "same"), cj.Pool("avg", 2)]),
    ("Winograd", "StackableConv", (13, 10, 9), [cj.Conv(8, 3), cj.Activation("tanh"), cj.Dense(2)]),
    ("Winograd", "StackableConv", (5, 8, 8), [cj.Conv(8, 3, 1, (4, 0)), cj.BatchNorm()]),
    ("Winograd", "StackableConv", (6, 5, 64), [cj.Conv(64, 5, 1, (2, 3))]),
    (
        "Winograd",
        "StackableConv",
        (99, 98, 9),
        [cj.Conv(10, 3, 1, 1), cj.Pool("sum", 9), cj.Dense(2)],
    ),
    ("Im2row", "StackableConv", (7, 8, 8), [cj.Conv(64, (3, 2), 2, 1), RELU, cj.Pool("max", 2)]),
    (
        "Im2row",
        "StackableConv",
        (5, 4, 128),
        [
            cj.Conv(4, 2, 1, 1, 2),
            cj.Conv(64, 1, 2),
            cj.Conv(64, 3, 1, 1, groups=64),
            cj.BatchNorm(),
        ],
    ),
    ("Tiles", "PatchConv", (6, 6, 1), [cj.Conv(3, 3, 1, 1), NORM, RELU, cj.Pool("avg", (3, 2))]),
    ("Im2col", "PatchConv", (7, 6, 1), [cj.Conv(3, 3, 1, 1), NORM, RELU, cj.Pool("avg", 2)]),
    ("Flattened", "PatchConv", (3, 4, 2), [cj.Conv(5, (3, 4)), RELU, cj.Dense(2)]),
]


@pytest.mark.parametrize(("on_cpu", "on_gpu", "shape", "layers"), FORMS)
def test_every_form_equals_the_definition_ties_included(on_cpu, on_gpu, shape, layers):
    net, rng = cj.Network(shape, layers), np.random.default_rng(0)
    for lowering, form in ("cpu", on_cpu), ("gpu", on_gpu):
        layer = next(step.layer for step in net.steps(lowering) if step.name == "conv1")
        assert type(getattr(layer, "core", layer)).__name__ == form
    # Small whole numbers make ties and exact zeros common.
    whole = lambda shape: rng.integers(-1, 2, shape) * 1.0  # noqa: E731
    params = jax.tree.map(lambda w: whole(w.shape), initial_params(net, whole))
    compare(net, params, whole((4, *shape)), ["cpu", "gpu"])


@pytest.mark.parametrize("front", [[], [cj.Conv(64, 2, 2)]], ids=["batch last", "channels last"])
def test_a_norm_and_a_max_pool_as_one_keep_ties_for_scales_of_any_sign(front):
    net = cj.Network((8, 12, 9), [*front, NORM, cj.Pool("max", (2, 3))])
    rng = np.random.default_rng(0)
    assert any(isinstance(step.layer, NormThenMax) for step in net.steps("cpu"))
    whole = lambda shape: rng.integers(-1, 2, shape) * 1.0  # noqa: E731
    params = jax.tree.map(lambda w: whole(w.shape), initial_params(net, whole))
    assert set(params["norm1"]["scale"]) == {-1, 0, 1}
    compare(net, params, whole((4, 8, 12, 9)), ["cpu"])


@pytest.mark.parametrize("seed", range(6))
def test_depthwise_convolutions_equal_the_definition_in_either_layout(seed):
    rng = np.random.default_rng(seed)
    front, channels = ([cj.Conv(64, 2, 1, "same")], 64) if seed % 2 else ([], 8)
    conv = cj.Conv(channels, *geometry(rng, 4), tuple(rng.integers(1, 3, 2)), groups=channels)
    net = cj.Network((*rng.integers(7, 12, 2), 8), [*front, conv])
    images = rng.standard_normal((2, *net.input_shape))
    params = jax.tree.map(np.float64, initial_params(net, rng.standard_normal))
    compare(net, params, images, ["cpu"])


def test_convolution_is_cross_correlation():
    rng = np.random.default_rng(0)
    image, w = rng.standard_normal((6, 7, 2)), rng.standard_normal((2, 3, 2, 1))
    net = cj.Network(image.shape, [cj.Conv(1, (2, 3))])
    z = cj.apply(net, {"conv1": {"w": w, "b": np.array([0.5])}}, image)
    assert_close(np.array(z), scipy.signal.correlate(image, w[..., 0], "valid") + 0.5, 1e-12)


def test_a_local_layer_with_equal_weights_is_a_convolution():
    rng = np.random.default_rng(0)
    images, w = rng.standard_normal((2, 7, 6, 2)), rng.standard_normal((3, 2, 2, 4))
    conv, local = (
        cj.Network((7, 6, 2), [k(4, (3, 2), 2, 1, bias=False)]) for k in (cj.Conv, cj.Local)
    )
    shared = np.broadcast_to(w, local.weight_shapes["local1"]["w"])
    want = cj.apply(conv, {"conv1": {"w": w}}, images)
    assert_close(cj.apply(local, {"local1": {"w": shared}}, images), want, 1e-12)


@pytest.mark.parametrize("shape", [(8, 8, 1), (8, 8, 8), (8, 8, 32)])
def test_flat_regions_stay_exactly_tied_in_float32(shape):
    """Were rounding to break these ties, δ would go to other pixels than in the definition."""
    net, rng = cj.Network(shape, [cj.Conv(32, 3), cj.Pool("max")]), np.random.default_rng(0)
    params = jax.tree.map(np.float32, initial_params(net, rng.standard_normal))
    flat = np.broadcast_to(rng.standard_normal((2, 1, 1, shape[2]), "f4"), (2, *shape))

    def d_images(lowering):
        gradient = jax.grad(lambda x: cj.apply(net, params, x, lowering=lowering).sum())
        return jax.jit(gradient, compiler_options=compiler_options())(flat)

    assert_close(d_images("cpu"), d_images("lax"), 1e-4)


@pytest.mark.parametrize(
    ("forms", "size", "layers"),
    [
        (["Tiles"], 11, [cj.Conv(4, 3), RELU, cj.Pool("max")]),
        (["Tiles"], 12, [cj.Conv(4, 3, 1, 1), NORM, RELU, cj.Pool("max", 2, 2, "same")]),
        (["Strips", "Tiles"], 19, [cj.Conv(2, 3), RELU, cj.Conv(9, 2), RELU, cj.Pool("max")]),
        (
            ["Im2col", "Strips"],
            8,
            [cj.Conv(8, 3, 1, 1), RELU, cj.Conv(8, 3, 1, 1, init="identity"), RELU],
        ),
        (["Im2col", "Winograd"], 20, [*[cj.Conv(8, 3, 1, 1), RELU] * 2, cj.Pool("max")]),
        (["Im2col", "Winograd"], 96, [*[cj.Conv(12, 3, 1, 1), RELU] * 2, cj.Pool("max", 3, 2)]),
    ],
)
def test_the_trainers_forms_give_the_weights_gradient_despite_ties_and_zeros(forms, size, layers):
    """Flat blocks tie, and with biases of zero the black ones sit exactly on ReLU's corner."""
    net, rng = cj.Network((size, size, 1), [*layers, cj.Dense(2)]), np.random.default_rng(0)
    params = jax.tree.map(np.float64, initial_params(net, rng.standard_normal))
    blocks = np.kron(rng.integers(-1, 2, (3, size, size, 1)), np.ones((1, 7, 6, 1)))
    images, steps = blocks[:, :size, :size], net.steps("cpu", fixed_images=True)
    cores = [type(s.layer.core).__name__ for s in steps if isinstance(s.layer, Product)]
    assert cores[:-1] == forms
    got = jit(jax.grad(lambda p: trace(p, images, cj.Mode(True), steps).output.sum()))(params)
    want = jit(jax.grad(lambda p: cj.apply(net, p, images, train=True).sum()))(params)
    assert_close(got, want, 1e-9)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("bfloat16", 1e-2)])
def test_winograds_rounding_is_close_to_that_of_a_plain_convolution(dtype, tolerance):
    net, rng = cj.Network((12, 12, 32), [cj.Conv(32, 3, 1, 1)]), np.random.default_rng(0)
    params, images = initial_params(net, rng.standard_normal), rng.standard_normal((2, 12, 12, 32))
    got = jit(lambda x: cj.apply(net, params, x, lowering="cpu"))(images.astype(dtype))
    assert got.dtype == dtype
    want = cj.apply(net, params, images)
    assert np.std(np.float64(got) - want) < tolerance * np.std(want)


@pytest.mark.parametrize("shape", [(32, 16, 32, 3), (33, 8, 32, 1), (32, 5, 7, 2)])
def test_images_are_swapped_exactly_whether_or_not_they_are_spaced_out(shape):
    images = np.random.default_rng(0).standard_normal(shape, "f4")
    swapped = jax.jit(lambda x: SwapImages().forward({}, x, cj.Mode()))(images)
    np.testing.assert_array_equal(swapped, images.swapaxes(0, 3))


@dataclasses.dataclass(frozen=True)
class Doubled(cj.Conv):
    def product(self, w, x):
        return 2 * super().product(w, x)


def test_a_subclass_or_an_unknown_field_is_never_lowered():
    step = lambda layer: Step("conv1", layer)  # noqa: E731
    assert CONV(step(cj.Conv(2, bias=False)))
    assert not CONV(step(cj.Conv(2, bias=False, groups=2)))
    for lowering in "cpu", "gpu":
        (only,) = cj.Network((5, 5, 1), [Doubled(2)]).steps(lowering)
        assert only.layer == Doubled(2)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "resnet50", "dilation": 2, "model.layers.conv3.groups": 8},
        {"model": "vgg_small", "pool": ["blur", "conv"], "model.layers.conv2.groups": 32},
    ],
)
def test_no_built_in_layer_falls_to_xlas_slow_convolutions_on_a_cpu(settings):
    """In a loop, only an ungrouped one in XLA's own layout is fast."""
    net = cj.design(**settings, shape=(64, 64, 3))
    params = jax.eval_shape(lambda: cj.init(net, jax.random.key(0)))
    loss = lambda p: cj.apply(net, p, np.zeros((64, 64, 3)), lowering="cpu").sum()  # noqa: E731
    program = jax.jit(jax.grad(loss)).lower(params).as_text()
    for line in (line for line in program.splitlines() if "stablehlo.convolution" in line):
        assert "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]" in line
        assert "lhs_dilate = [1, 1]" in line
        assert "feature_group_count = 1 " in line
    assert Forward(net, "cpu").cost.loops_well
    assert not Forward(net, "lax").cost.loops_well


@pytest.mark.parametrize("shape", [(2, 3, 1), (5, 4, 2)])
def test_blur_keeps_a_flat_image_flat_and_its_ties_at_any_size(shape):
    net = cj.Network(shape, [cj.BlurPool(2, 3, "same"), cj.BlurPool(1, 1)])
    compare(net, {}, np.ones((2, *shape)), ["cpu", "gpu"])
    assert (cj.apply(net, {}, np.ones(shape)) == 1).all()


@pytest.mark.parametrize("kind", POOLS)
def test_a_pool_of_any_kind_is_each_kind_ties_and_zeros_included(kind):
    pool, rng = cj.Pool(kind, (3, 2)), np.random.default_rng(0)
    x, mode = jax.numpy.array(rng.integers(-1, 2, (2, 7, 9, 3)) * 1.0).at[0].set(0), cj.Mode()
    y, back = jax.vjp(lambda x: pool.forward({}, x, mode), x)
    shared, choice, delta = AnyPool.like(pool), AnyPool.choosing(pool), rng.standard_normal(y.shape)
    assert_close(shared.forward(choice, x, mode), y, 1e-7)
    assert_close(shared.backward(choice, x, y, delta, mode)[1], back(delta)[0], 1e-7)
