"""A layer written outside the package, with the mistakes that people make."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cnnjax as cj
from cnnjax.layers.base import LAYER_TYPES
from tests.helpers import TINY, bars

HELPER = "GAIN = 1.0\n"
LAYER = """
from dataclasses import dataclass
import jax, jax.numpy as jnp, numpy as np
import cnnjax as cj
from own_tools.helper import GAIN

@dataclass(frozen=True)
class Skip(cj.Layer):
    type_name = "skip"
    window: int = 2
    untrained = ("c",)
    def output_shape(self, shape):
        return shape[0] // self.window, shape[1] // self.window, shape[2]

    def spans(self, shape):
        return cj.Window.of(1, self.window, "valid").spans(shape)

    def initial_weights(self, normal, shape):
        return {"gain": jnp.ones(shape[-1])}

    def forward(self, weights, x, mode):
        return GAIN * weights["gain"] * x[:, :: self.window, :: self.window]

    def backward(self, weights, x, y, delta, mode):
        kept = jnp.s_[:, :: self.window, :: self.window]
        d_gain = mode.sum_per_channel(GAIN * x[kept] * delta)
        return {"gain": d_gain}, jnp.zeros_like(x).at[kept].set(GAIN * weights["gain"] * delta)
"""
IN_PLACE_OF_THE_POOL = ["model.imports=[own_skip]", "+model.layers.pool1.type=skip"]
SETTINGS = TINY | {"imports": ["own_skip"], "model.layers.pool1.type": "skip"}


@pytest.fixture(autouse=True)
def write(monkeypatch):
    """Writes the modules as a new process would find them."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(Path.cwd())

    def forget():
        LAYER_TYPES.pop("skip", None)
        for module in "own_skip", "own_tools", "own_tools.helper":
            sys.modules.pop(module, None)

    def files(old="", new="", helper=HELPER):
        assert old in LAYER
        Path("own_skip.py").write_text(LAYER.replace(old, new))
        Path("own_tools").mkdir(exist_ok=True)
        Path("own_tools/helper.py").write_text(helper)
        forget()

    files()
    yield files
    forget()


def test_it_takes_a_presets_place_and_passes_the_check(shell):
    layers = json.loads(shell("summary", "--json", *IN_PLACE_OF_THE_POOL).stdout)["layers"]
    assert (layers[2]["type"], layers[3]["receptive_field"]) == ("skip", [27, 27])
    assert shell("gradcheck", *IN_PLACE_OF_THE_POOL).returncode == 0


def test_fields_are_unknown_after_a_layer_that_resizes_without_spans(write, shell):
    write("def spans", "def unused")
    layers = json.loads(shell("summary", "--json", *IN_PLACE_OF_THE_POOL).stdout)["layers"]
    assert [layer["receptive_field"] for layer in layers[:4]] == [[5, 5], [5, 5], None, None]
    cj.train(bars(), **SETTINGS)
    assert not cj.write_report(data=bars()).note


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def output_shape", "def unused", "returns N×12×12×20, but output_shape says 24×24×20"),
        ("shape[0] // self.window", "0", "pool1: each size of its output must be"),
        ("return cj.Window", "return 2, 2  #", "spans must return"),
        ("def initial_weights", "def unused", "pool1: KeyError: 'gain' (own_skip.py, line 22)"),
        ('return {"gain": d_gain}, ', "return ", "backward must return ({"),
        ('{"gain": d_gain}', "{}", "gives gradients for [], not ['gain']"),
        ("mode.sum_per_channel", "", "(3, 12, 12, 20) for 'gain', which has (20,)"),
        ("sum_per_channel(GAIN", "sum_per_channel(2 * GAIN", "disagree with jax.grad: pool1"),
        ("import GAIN", "import GAIN,", "cannot import 'own_skip': SyntaxError"),
        ("@dataclass(frozen=True)", "", "put @dataclass(frozen=True) above the class Skip"),
        ('type_name = "skip"', "", "needs a type_name"),
        ('"skip"', '"pool"', "cnnjax.layers.pool and own_skip both have the type_name 'pool'"),
    ],
)
def test_a_mistake_is_named_in_one_line(write, shell, old, new, message):
    write(old, new)
    extra = ["+model.layers.pool1.window=2"] if "dataclass" in old else []
    (line,) = shell("gradcheck", *IN_PLACE_OF_THE_POOL, *extra).stderr.splitlines()
    assert message in line


def test_a_run_is_reused_and_opened_only_while_the_layer_computes_the_same(write):
    run = cj.train(bars(), **SETTINGS)
    run.model.save("a.safetensors")
    write("import GAIN", "import GAIN  # a comment changes nothing")
    assert cj.train(bars(), **SETTINGS).reused
    assert cj.load("a.safetensors").classes == ("0", "1", "2")
    write(helper="GAIN = -3.0\n")
    assert not cj.train(bars(), **SETTINGS).reused
    with pytest.raises(cj.CnnjaxError, match="the code of pool1 computes something else"):
        cj.load("a.safetensors")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('GAIN * weights["gain"] * x[', 'weights["gain"].at[0].set(1.0) * x['),
        ('GAIN * weights["gain"] * x[', "jax.lax.mul(x, np.float32(1))["),
        ('GAIN * weights["gain"] * x[', "jax.lax.while_loop(jnp.all, lambda v: 0 * v, x)["),
        (
            'return {"gain": jnp.ones(shape[-1])}',
            'return {"gain": jnp.ones(shape[-1]), "c": np.ones(1)}',
        ),
    ],
    ids=["JAX's own methods", "float32 only", "no jax.grad", "no gradient for an untrained array"],
)
def test_unusual_layers_train_by_their_rules_and_open_again(write, old, new):
    write(old, new)
    assert cj.train(bars(), **SETTINGS, gradients="delta").model.predict(bars(2)[0])


def test_doubtful_sweeps_get_a_warning(write, caplog):
    write("sum_per_channel(GAIN", "sum_per_channel(2 * GAIN")
    grid = {"pool": ["max", "avg"], "activation": {"smooth": "tanh", "kinked": "relu"}}
    runs = cj.run_sweep(grid, bars(), **SETTINGS, gradients="delta", enabled=False)
    assert "pool=max activation=smooth" in [run.name for run in runs]
    assert [record.message.split(":")[0] for record in caplog.records] == [
        "The delta rule of pool1 disagrees with jax.grad; `cnnjax gradcheck` says where.",
        "model.pool changes nothing",
    ]


@pytest.mark.slow
def test_an_export_carries_the_modules_that_the_layer_imports_and_no_others():
    Path("private.py").write_text("")
    model = cj.export(cj.train(bars(), **SETTINGS, enabled=False), "away/model")
    carried = {path.name for path in Path("away/model/code").iterdir()}
    assert carried == {"cnnjax", "own_skip.py", "own_tools"}
    shutil.rmtree("own_tools")
    code = "import mlflow, numpy as np; m = mlflow.pyfunc.load_model('model')\n"
    code += "print(m.predict(np.full((1, 10, 10), 99, 'uint8')).probability[0])"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd="away")
    assert float(printed) == pytest.approx(model.probabilities([[[99] * 10] * 10]).max(), abs=1e-5)
