"""One composition for the shell and Python, the defaults beneath it, and what is refused early."""

import dataclasses
import itertools
import shutil
from pathlib import Path

import hydra
import pytest

import cnnjax as cj
from cnnjax.api.settings import chosen
from cnnjax.cli.overrides import plain, prepare, request_for
from cnnjax.config import validate
from cnnjax.config.presets import presets
from cnnjax.files import CONF, PACKAGE
from cnnjax.sweep import trials
from cnnjax.sweep.requests import Request
from tests.helpers import TINY, bars, save_bars, sweep

DEFAULTS = {"model": "vgg_small", "model.norm": True, "optimizer": "adamw", "optimizer.lr": 0.005}
DEFAULTS |= {"data.shape": [48, 64, 3], "train.epochs": 40, "model.dropout": 0.2}


def by_hydra(lines):
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return validate(plain(hydra.compose("config", prepare(lines))))


@pytest.mark.parametrize(
    "settings",
    [{"experiment": name} for name in presets("experiment")]
    + [
        {"experiment": "nielsen", "variant": "nielsen/dropout", "train.epochs": 3},
        {"experiment": "cifar10_fast", "optimizer": "sgd", "data": "mnist5k"},
    ],
    ids=str,
)
def test_the_shell_and_python_choose_the_same_as_hydra_composes(settings):
    lines = [f"{key}={value}" for key, value in settings.items()]
    shell, python = request_for(lines), Request(chosen(settings))
    assert validate(shell.config) == validate(python.config) == by_hydra(lines)
    keys = ["data", "model", "optimizer", "optimizer.lr", "train.epochs", "model.window"]
    assert list(map(shell.chose, keys)) == list(map(python.chose, keys))


@pytest.mark.parametrize(
    "lines",
    [
        ["model.name=${data.source}", "~optimizer.warmup", "train={epochs:7}"],
        ["model=two_conv", "++model.channels.0=4", "+model.layers.conv2.stride=2"],
        ["model=own.yaml", "~model.layers.conv1"],
    ],
)
def test_whatever_hydra_does_to_a_value_is_kept(lines):
    Path("own.yaml").write_text("channels: [3]\nwindow: ${seed}\nlayers: {conv1: {stride: 2}}")
    assert validate(request_for(lines).config) == by_hydra(lines)


def test_a_request_knows_what_was_chosen_even_where_that_is_the_default():
    Path("own.yaml").write_text("channels: [3]\nnorm: false")
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/a.yaml").write_text("# @package _global_\noptimizer: {lr: 0.003}")
    request = request_for(["train.epochs=10", "model=own.yaml", "experiment=a"], "mine")
    assert all(map(request.chose, ["train.epochs", "model", "model.norm", "optimizer.lr"]))
    assert not any(map(request.chose, ["seed", "optimizer", "model.window", "data"]))
    assert not request_for(["optimizer=sgd"]).chose("optimizer.lr")


def test_defaults_go_beneath_what_the_user_chose():
    def config(*lines):
        return validate(dataclasses.replace(request_for(list(lines)), defaults=DEFAULTS).config)

    own = config("data=folder", "train.epochs=10", "model.dropout=0")
    assert (own.model.name, own.model.norm, own.model.dropout) == ("vgg_small", True, 0)
    assert (own.train.epochs, own.optimizer.lr, own.data.shape) == (10, 0.005, [48, 64, 3])
    own = config("model=one_conv", "optimizer=sgd")
    assert (own.model.name, own.model.norm, own.optimizer.lr) == ("one_conv", False, 0.02)


def test_python_runs_an_experiment_and_its_grid():
    small = {"data": bars(size=28), "epochs": 1, "enabled": False, "experiment": "small_filters"}
    with pytest.raises(cj.CnnjaxError, match="sweeps variant and seed"):
        cj.train(**small)
    runs = cj.run_sweep({}, variant="small_filters/dense", **small)
    assert sorted(run.name for run in runs) == ["seed=0", "seed=1", "seed=2"]
    assert "conv1" not in runs[0].model.network.names


def test_an_endless_grid_is_refused(shell):
    for grid in {"seed": itertools.count()}, {"seed": range(101), "epochs": range(1, 101)}:
        with pytest.raises(cj.CnnjaxError, match="more than 10,000 trials"):
            sweep(grid)
    assert "more than 10,000 trials" in shell("train", "-m", f"seed=range({10**12})").stderr


def test_a_long_grid_shows_progress_while_it_is_checked(caplog):
    with caplog.at_level("INFO", "cnnjax"), pytest.raises(cj.CnnjaxError, match="does not fit"):
        sweep({"seed": range(401)}, window=99)
    assert "Checking trials: 200 of 401" in caplog.text


@pytest.mark.parametrize("flags", [["--cfg", "job"], ["--info"], ["-c", "all"]])
def test_a_flag_that_shows_one_job_refuses_a_sweep(flags, shell):
    result = shell("train", "-m", "model.pool=max,avg", *flags)
    assert (result.returncode, "give model.pool one value" in result.stderr) == (1, True)
    assert "pool: avg" in shell("train", "-m", "model.pool=avg", "--cfg", "job").stdout


@pytest.mark.parametrize("mistake", [{"window": 200, "channels": [4, 4, 4]}, {"hidden": [10**7]}])
def test_an_impossible_network_is_refused_before_any_image_is_resized(mistake, own_cache):
    save_bars()
    with pytest.raises(cj.CnnjaxError, match=r"does not fit|limited to|GB"):
        cj.train("npz", path="bars.npz", shape=[500, 500, 3], **TINY | mistake)
    assert sum(file.stat().st_size for file in own_cache.rglob("*")) < 10**5


def test_the_key_covers_the_code_that_computes_and_no_other(monkeypatch):
    def hashed():
        return trials.code_hash.__wrapped__(Path("copy"))

    shutil.copytree(PACKAGE, "copy", ignore=shutil.ignore_patterns("__pycache__"))
    for file in "cli/table.py", "report/page.py", "layers/pool.py", "training/step.py", "new.py":
        before = hashed()
        with Path("copy", file).open("a") as code:
            code.write("edited = True\n")
        assert (hashed() == before) is file.startswith(("cli", "report"))
    before, version = hashed(), trials.importlib.metadata.version
    for package in "jax", "jaxlib", "optax":
        upgraded = lambda name, new=package: "99" if name == new else version(name)  # noqa: E731
        monkeypatch.setattr(trials.importlib.metadata, "version", upgraded)
        assert hashed() != before


MODEL = """# naïve
stack:
  - {type: conv, filters: 8}
  - type: activation
    kind: relu
  - {type: dense}
"""


@pytest.mark.parametrize(
    "saved",
    [
        *(MODEL.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        MODEL.replace("\n", "\r\n").encode(),
        MODEL.replace(": ", ":\xa0").encode(),
        f"---\nname:\n{MODEL}...".encode(),
        MODEL.replace("conv", "CONV").replace("relu", "ReLU").replace("8", '"8"').encode(),
    ],
    ids=range(8),
)
def test_a_model_file_reads_the_same_however_it_was_saved(saved):
    Path("clean.yaml").write_bytes(MODEL.encode())
    Path("saved.YML").write_bytes(saved)
    assert cj.design("saved.YML") == cj.design("clean.yaml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("stack:\n\t- type: dense", "line 2: indent with"), ("window: 3\nwindow: 5", "given twice")],
)
def test_an_ambiguous_model_file_gets_its_cause(text, cause):
    Path("own.yaml").write_text(text)
    with pytest.raises(cj.CnnjaxError, match=cause):
        cj.design("own.yaml")
