"""Values and gradients on random geometries, against PyTorch's own layers and autograd."""

import functools

import jax
import numpy as np
import pytest

import cnnjax as cj
from cnnjax.network import initial_params
from tests.helpers import assert_close
from tests.layers.test_properties import compare

torch = pytest.importorskip("torch", reason="install the `benchmark` extra for PyTorch")
F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("float64")


def in_pytorch(layers, x, weights):
    """`weights` yields each layer's, as they run."""
    for layer in layers:
        if isinstance(layer, cj.Residual):
            x = in_pytorch(layer.body, x, weights) + in_pytorch(layer.shortcut, x, weights)
        own = next(weights)
        if isinstance(layer, cj.Conv):
            geometry = layer.stride, layer.padding, layer.dilation, layer.groups
            x = F.conv2d(x, own["w"].permute(3, 2, 0, 1), own["b"], *geometry)
        elif isinstance(layer, cj.BlurPool):
            maxima = F.pad(F.max_pool2d(x, layer.window, 1, layer.padding), [1] * 4, "reflect")
            kernel = torch.tensor(np.outer([1, 2, 1], [1, 2, 1]) / 16).expand(x.shape[1], 1, 3, 3)
            x = F.conv2d(maxima, kernel, stride=layer.stride, groups=x.shape[1])
        elif isinstance(layer, cj.GlobalPool):
            pool = F.adaptive_max_pool2d if layer.kind == "max" else F.adaptive_avg_pool2d
            x = pool(x, 1).flatten(1)
        elif isinstance(layer, cj.BatchNorm):
            x = F.batch_norm(x, None, None, own["scale"], own["b"], training=True)
        elif isinstance(layer, cj.Activation):
            x = x.relu()
    return x


def random_layers(kind, rng):
    pair = lambda low, high: tuple(rng.integers(low, high + 1, 2).tolist())  # noqa: E731
    conv = functools.partial(cj.Conv, window=pair(1, 3), stride=pair(1, 3), padding=pair(0, 2))
    keeping = functools.partial(cj.Conv, window=3, padding=1)
    inner = cj.Residual([keeping(4), cj.BatchNorm(), cj.Residual([cj.Activation()])])
    stride = pair(1, 3)
    return {
        "dilation": [conv(3, dilation=pair(2, 3))],
        "dilated strips": [cj.Conv(2, 3, (1, 2), 2, dilation=(2, int(rng.integers(1, 4))))],
        "groups": [
            conv(int(rng.choice([6, 12])), dilation=pair(1, 2), groups=int(rng.choice([2, 3])))
        ],
        "depthwise": [conv(6, dilation=pair(1, 2), groups=6)],
        "blur": [cj.Activation(), cj.BlurPool(pair(2, 3), stride, pair(0, 1))],
        "global": [conv(3), cj.GlobalPool(["max", "avg"][rng.integers(2)])],
        "residual": [
            cj.Residual([keeping(4, stride=stride), inner], [cj.Conv(4, 1, stride, 0)]),
            cj.Activation(),
            cj.Residual([keeping(4)]),
        ],
    }[kind]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "kind", ["dilation", "dilated strips", "groups", "depthwise", "blur", "global", "residual"]
)
def test_every_lowering_and_delta_rule_equals_pytorch(kind, seed):
    rng = np.random.default_rng([seed, len(kind)])
    net = cj.Network((*rng.integers(7, 12, 2), 6), random_layers(kind, rng))
    start = initial_params(net, rng.standard_normal)
    params = jax.tree.map(lambda w: w + 0.1 * rng.standard_normal(w.shape), start)
    images = rng.standard_normal((3, *net.input_shape))
    delta, gradients = compare(net, params, images, ["cpu", "gpu"])

    leaves = jax.tree.map(lambda a: torch.tensor(a, requires_grad=True), (params, images))
    weights = (leaves[0].get(name) for name in net.names)
    output = in_pytorch(net.layers, leaves[1].movedim(3, 1), weights).movedim(1, -1)
    output.backward(torch.tensor(delta))
    want = jax.tree.map(lambda t: np.zeros(t.shape) if t.grad is None else t.grad.numpy(), leaves)
    assert_close(gradients, want, 1e-9)
    assert_close(cj.apply(net, params, images, train=True), output.detach().numpy(), 1e-9)
