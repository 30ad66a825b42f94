"""Exported graphs, run by ONNX Runtime, against the models that they came from."""

import collections
import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from jax import lax

import cnnjax as cj
from cnnjax.config import AugmentConfig
from cnnjax.data import Preparation
from cnnjax.errors import CnnjaxError
from cnnjax.execution.forward import Scaling
from cnnjax.inference.model import Model
from cnnjax.inference.onnx_export import save_onnx
from cnnjax.layers import (
    Activation,
    BatchNorm,
    BlurPool,
    Conv,
    Dense,
    Dropout,
    GlobalPool,
    Local,
    Pool,
    Residual,
)
from cnnjax.layers.activation import ACTIVATIONS
from cnnjax.layers.base import LAYER_TYPES
from cnnjax.layers.pool import POOL_KINDS
from cnnjax.network import Network, initial_params

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read on import
ort = pytest.importorskip("onnxruntime")
ort.disable_telemetry_events()

FILE = Path("model.onnx")
CLASSES = ("cat", "señal", 'a "b", c', "4")


@dataclasses.dataclass(frozen=True)
class Own(cj.Layer):
    function: Callable

    def output_shape(self, shape):
        return jax.eval_shape(self.function, np.zeros((1, *shape), "f4")).shape[1:]

    def forward(self, weights, x, mode):
        return self.function(x)


def model_of(shape, layers, **fields):
    """Nothing keeps its initial value, and the probabilities are neither flat nor 0 and 1."""
    rng = np.random.default_rng(0)
    network = Network(shape, [*layers, Dense(len(CLASSES))])
    params = initial_params(network, rng.standard_normal)
    for weights in params.values():
        for key, array in weights.items():
            noise = 0 if key == "w" else rng.uniform(-0.4, 0.4, array.shape)
            weights[key] = np.asarray(array + noise, "f4")
    scaling = Scaling(*rng.uniform([[100], [60]], [[140], [90]], (2, shape[2])).astype("f4"))
    model = Model(network, params, CLASSES, scaling, **fields)
    logits = jax.jit(cj.apply, static_argnums=0)(network, params, model.inputs(images_for(model)))
    params[network.names[-1]]["w"] /= np.abs(logits).max() / 3
    return model


def images_for(model):
    return np.random.default_rng(1).integers(0, 256, (5, *model.network.input_shape), np.uint8)


def session(optimized=""):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    if optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = optimized
    return ort.InferenceSession(FILE, options, providers=["CPUExecutionProvider"])


def assert_same(model):
    save_onnx(model, FILE)
    onnx.checker.check_model(FILE, full_check=True)
    images, exported = images_for(model), session()
    expected = model.probabilities(images)
    assert np.ptp(expected, axis=0).max() > 1e-3, "the images must matter"
    for count in (1, 2, 5):
        (found,) = exported.run(["probabilities"], {"images": images[:count]})
        np.testing.assert_allclose(found, expected[:count], atol=1e-5, rtol=1e-4)


def geometry(rng):
    window = rng.integers(1, 4, 2)
    sides = [rng.integers(0, size, 2).tolist() for size in window]
    padding = ["valid", "same", "half", sides, sides][rng.integers(5)]
    return {"window": window.tolist(), "stride": rng.integers(1, 3, 2).tolist(), "padding": padding}


def random_layers(seed):
    rng = np.random.default_rng(seed)
    inner = Residual([Conv(4, 3, padding="same", groups=4), BatchNorm()])
    return [
        Conv(8, **geometry(rng), dilation=rng.integers(1, 3, 2).tolist(), bias=bool(seed % 2)),
        BatchNorm(epsilon=0.1),
        Pool(POOL_KINDS[seed % 4], **geometry(rng)),
        Activation(list(ACTIVATIONS)[seed % len(ACTIVATIONS)]),
        Residual([Conv(4, padding="half", groups=2), inner, Dropout()], [Conv(4, 1)]),
        BlurPool(**geometry(rng)) if seed % 2 else Local(3, **geometry(rng), dilation=(1, 2)),
        *[[GlobalPool("max")], [GlobalPool("avg")], [Dense(6), BatchNorm()], []][seed % 4],
    ]


@pytest.mark.parametrize("seed", range(4))
def test_random_networks(seed):
    assert_same(model_of((17, 25, 1 + seed), random_layers(seed)))


def test_the_random_networks_hold_every_built_in_layer():
    used = {type(n.layer) for s in range(4) for n in Network((17, 25, 1), random_layers(s)).nodes}
    assert used == {kind for kind in LAYER_TYPES.values() if kind.__module__.startswith("cnnjax.")}


@pytest.mark.parametrize("kind", POOL_KINDS)
def test_padded_pools_of_negative_values(kind):
    # The last pool's padding is wider than its window, where no window reaches.
    pools = [Pool(kind, 3, 2, [[2, 1], [1, 2]]), Pool(kind, 2, 3, [[0, 2], [1, 0]])]
    assert_same(model_of((9, 8, 2), [Own(lambda x: x - 2), *pools]))


@pytest.mark.parametrize(
    ("views", "loss"),
    [
        ({"test_flip": True}, "quadratic"),
        ({"test_shift": True, "fill": "reflect"}, "cross_entropy"),
        ({"test_shift": True, "test_flip": True, "fill": "black"}, "quadratic"),
    ],
)
def test_views_and_losses(views, loss):
    assert_same(model_of((5, 7, 3), [], augment=AugmentConfig(**views), loss=loss))


def mixed_pool(x):
    high, mean = (Pool(kind).forward({}, x, None) for kind in ("max", "avg"))
    return mean + jnp.array([0.2, 0.4, 0.6, 0.8]) * (high - mean)


def response_norm(x):
    return x / (1 + lax.reduce_window(x * x, 0.0, lax.add, (1, 1, 1, 3), (1,) * 4, "SAME")) ** 0.75


def activations(x):
    names = ("silu", "elu", "leaky_relu", "softplus", "gelu", "hard_swish", "softmax", "glu")
    parts = [getattr(jax.nn, name)(x) for name in names]
    return jnp.concatenate([jnp.ones_like(x), *parts, jax.nn.standardize(x)], -1)


def indexing(x):
    x = jnp.tile(x, (1, 2, 1, 1))
    x = jnp.pad(x[:, 1:, ::-1], ((0, 0), (1, 1), (0, 2), (0, 0)), "reflect")
    return x[:, ::2, :, np.array([2, 0, 3])].swapaxes(1, 2) * x[:, :1, :1, 1, None]


def flatten(x):
    return x.reshape(int(x.shape[0]), -1)


def counts_its_batch(x):
    gate = jax.nn.sigmoid(x.reshape(len(x), -1, 4).mean(1) @ np.tri(4, dtype="f4"))
    return mixed_pool(x[:, 1:] * gate[:, None, None])


@pytest.mark.parametrize(
    "functions",
    [(mixed_pool, response_norm, activations), (indexing,), (counts_its_batch, flatten)],
)
def test_layers_of_ones_own(functions):
    assert_same(model_of((7, 8, 3), [Conv(4, 2), *map(Own, functions)]))


def test_an_unknown_operation_is_named_with_its_layer():
    with pytest.raises(CnnjaxError, match=r"layer1 \(Own\) to ONNX: it uses the operation 'sort'"):
        save_onnx(model_of((3, 3, 2), [Own(jnp.sort)]), FILE)
    assert not list(Path().iterdir())


def test_a_model_beyond_two_gigabytes_is_refused():
    network = Network((1024, 1024, 1), [Dense(512, bias=False)])
    params = {"fc1": {"w": np.broadcast_to(np.float32(0), (2**20, 512))}}
    with pytest.raises(CnnjaxError, match="at most 2 GB"):
        save_onnx(Model(network, params, CLASSES, Scaling(np.zeros(1), np.ones(1))), FILE)
    assert not list(Path().iterdir())


def test_a_residual_network_is_an_ordinary_graph():
    unit = [Conv(4, padding="half", bias=False), BatchNorm(), Activation()]
    layers = [*unit, Pool("max", 3, 2, 1), Residual(unit), Residual(unit), GlobalPool()]
    save_onnx(model_of((8, 8, 3), layers), FILE)
    session(optimized="optimized.onnx")
    written, run = (
        collections.Counter(node.op_type for node in onnx.load(name).graph.node)
        for name in (FILE, "optimized.onnx")
    )
    assert [written[op] for op in ("Conv", "Relu", "MaxPool", "Transpose")] == [3, 3, 1, 1]
    # The norms have gone into the convolutions: what is left scales the input, and adds branches.
    assert (run["Mul"], run["Add"]) == (1, 3)


SCRIPT = """
import json, sys
import numpy as np, onnxruntime
onnxruntime.disable_telemetry_events()
session = onnxruntime.InferenceSession("model.onnx")
np.save("found.npy", session.run(["probabilities"], {"images": np.load("images.npy")})[0])
assert not {"jax", "cnnjax"} & set(sys.modules)
(images,) = session.get_inputs()
print(json.dumps([images.type, images.shape, session.get_modelmeta().custom_metadata_map]))
"""


def test_it_runs_without_jax_and_describes_itself():
    preparation = Preparation((), "crop", None, "bicubic", 0.875)
    model = model_of((5, 7, 3), [], preparation=preparation)
    save_onnx(model, FILE)
    np.save("images.npy", model.pixels(images_for(model)))
    printed = subprocess.run([sys.executable, "-c", SCRIPT], check=True, capture_output=True).stdout
    kind, shape, metadata = json.loads(printed)
    assert (kind, shape) == ("tensor(uint8)", ["N", 5, 7, 3])
    assert json.loads(metadata["classes"]) == list(CLASSES)
    assert Preparation.from_description(json.loads(metadata["preparation"])) == model.preparation
    expected = model.probabilities(images_for(model))
    np.testing.assert_allclose(np.load("found.npy"), expected, atol=1e-5)


def test_the_shell_and_python_export_the_same_file(shell):
    model = model_of((5, 7, 3), [], augment=AugmentConfig(test_flip=True), loss="quadratic")
    model.save("saved.safetensors")
    assert shell("export", "saved.safetensors", "--out", FILE).returncode == 0
    (found,) = session().run(None, {"images": images_for(model)})
    np.testing.assert_allclose(found, model.probabilities(images_for(model)), atol=1e-5)
    cj.export(model, "new/model.onnx")
    assert Path("new/model.onnx").read_bytes() == FILE.read_bytes()
    with pytest.raises(CnnjaxError, match="already exists"):
        cj.export(model, FILE)
