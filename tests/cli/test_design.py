import json
from pathlib import Path

import pytest

import cnnjax as cj
from tests.helpers import cnnjax

STACK = "stack:\n- {type: conv, filters: 2, window: [3, 5]}\n- {type: %s}\n- {type: dense}\n"
OWN_LAYER = """
from dataclasses import dataclass
import cnnjax as cj

@dataclass(frozen=True)
class Cube(cj.Layer):
    type_name = "cube"

    def forward(self, weights, x, mode):
        return x**3

    def backward(self, weights, x, y, delta, mode):
        return {}, 2 * x**2 * delta
"""


def test_summary_as_json(shell):
    summary = json.loads(
        shell("summary", "model=two_conv", "--json", "+model.layers.conv2.stride=2").stdout
    )
    conv2 = {layer["name"]: layer for layer in summary["layers"]}["conv2"]
    assert (conv2["output_shape"], conv2["parameters"]) == ([4, 4, 40], 20_040)
    assert (conv2["receptive_field"], conv2["unseen"]) == ([14, 14], [1, 1])
    assert summary["parameters"] == 37_670


def test_summary_reads_no_data(shell):
    result = shell(
        "summary",
        "data=folder",
        "data.path=my pictures (1)",
        "data.shape=[48,64,3]",
        "data.classes=7",
    )
    assert "44×60×20" in result.stdout
    assert "give data.shape" in shell("summary", "data=folder").stderr


@pytest.mark.parametrize(
    "place",
    ["mine.yaml", "./nets/../nets/mine.yaml", "{cwd}/nets/mine.yaml", "nets/my 网, (2).YAML"],
)
def test_a_model_file_by_its_path(shell, place):
    Path("nets").mkdir()
    path = place.format(cwd=Path.cwd())
    Path(path).write_text(STACK % "pool")
    assert "13×12×2" in shell("summary", f"model={path}").stdout


def test_output_is_utf8_in_any_locale():
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert "28×28×1" in cnnjax("summary", env=ascii_only)


def test_python_builds_the_same_design():
    net = cj.design("two_conv", **{"model.layers.conv2.stride": 2})
    assert cj.summarize(net).parameters == 37_670
    assert cj.design(shape=(48, 64, 3), classes=7).shapes[1::4] == ((44, 60, 20), (100,))


def test_a_model_file_in_a_config_folder(shell):
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/ours.yaml").write_text(STACK % "pool")
    assert "13×12×2" in shell("summary", "--config-dir", "conf", "model=ours").stdout


def test_gradcheck_names_a_users_wrong_rule(shell):
    Path("cube_layer.py").write_text(OWN_LAYER)
    Path("mine.yaml").write_text("imports: [cube_layer]\n" + STACK % "cube")
    result = shell("gradcheck", "model=mine.yaml", "data.shape=[6,7,1]")
    assert result.returncode == 1
    assert "MISMATCH in the input's δ" in result.stdout
    assert "disagree with jax.grad: cube1, whole network" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sumary"], "did you mean 'summary'"),
        (["summary", "model.strid=2"], "did you mean 'model.stride'"),
        (["summary", "+train.epoch=2"], "did you mean 'train.epochs'"),
        (["summary", "model=lenet"], "did you mean 'lenet5'"),
        (["summary", "model=missing.yaml"], "cannot read the model file"),
        (["summary", "model.window=99"], "conv1: a 99×99 window does not fit its 28×28 input"),
        (["summary", "model.window=[3"], "[3"),
        (["summary", "seed=${nothing}"], "nothing"),
        (["summary", "lenet5"], "'lenet5' is not an override such as model=lenet5"),
        (["summary", "data=.."], "give data=folder data.path=.."),
        (["train", "--epochs", "2"], "write train.epochs=VALUE"),
        (["serve", "best"], "`cnnjax export RUN`"),
        (["evaluate", "best", "photos"], "such as data=folder data.path=DIR"),
        (["report"], "there is no MLflow store"),
        (["predict", "best", "."], "there are no images in ."),
        (["export", "gone.safetensors"], "there is no checkpoint file"),
    ],
)
def test_bad_input_gets_a_short_error_and_leaves_nothing(shell, arguments, message):
    result = shell(*arguments)
    assert result.returncode == 1
    assert message in result.stderr
    assert len(result.stderr.splitlines()) <= 4
    assert not list(Path().iterdir())
