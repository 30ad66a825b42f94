"""Starting from other weights, freezing, and the settings that suit the data."""

import itertools
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import cnnjax as cj
from cnnjax.cli import EXAMPLE
from cnnjax.training import features, freezing
from tests.helpers import assert_close, bars

DESIGN = {"channels": [4, 6], "hidden": [], "window": 3, "padding": "same", "norm": True}
QUICK = {"enabled": False, "epochs": 2}


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    path = tmp_path_factory.mktemp("parent") / "parent.safetensors"
    cj.train(bars(), **DESIGN, residual=True, head="avg", **QUICK).model.save(path)
    return path


def other_task():
    images, labels = bars(120, seed=1)
    return images // 2, np.array(["bar", "bar", "none"])[labels]


def test_a_frozen_body_keeps_its_weights_statistics_and_scaling(parent):
    before = cj.load(parent)
    run = cj.train(other_task(), weights=parent, freeze="body", **QUICK)
    body = {name: own for name, own in before.params.items() if name != "fc1"}
    assert_close({name: run.model.params[name] for name in body}, body, 0)
    assert_close(run.model.scaling, before.scaling, 0)
    assert run.model.params["fc1"]["w"].shape == (6, 2)
    assert cj.evaluate(run, other_task(), "val").accuracy == run.val_accuracy
    assert len(run.model.record["train"]) > len(before.record["train"])


def test_the_output_layer_is_kept_only_for_the_same_classes(parent):
    still = {"weights": parent, "freeze": "body", "lr": 0} | QUICK
    assert_close(cj.train(bars(), **still).model.params, cj.load(parent).params, 0)
    images, labels = bars()
    renamed = cj.train((images, labels + 5), **still).model
    assert not np.allclose(renamed.params["fc1"]["w"], cj.load(parent).params["fc1"]["w"])


@pytest.mark.parametrize(("freeze", "gradients"), [("pool1", "autodiff"), ("norm2", "delta")])
def test_kept_features_change_nothing(parent, freeze, gradients, monkeypatch):
    settings = {"weights": parent, "freeze": freeze, "optimizer": "sgd", "gradients": gradients}
    kept = cj.train(other_task(), **settings, **QUICK).model.params
    monkeypatch.setattr(freezing, "FEATURES_SHARE", 0)
    assert_close(cj.train(other_task(), **settings, **QUICK).model.params, kept, 1e-4)
    before = cj.load(parent).params
    assert_close(kept["norm1"], before["norm1"], 0)
    assert (kept["norm2"]["mean"] == before["norm2"]["mean"]).all() == (freeze == "norm2")
    assert (kept["skip2"]["w"] != before["skip2"]["w"]).any()


def test_trials_share_the_features_of_a_body_and_pools_may_be_swept(parent, monkeypatch):
    bodies, make = [], features.Features.__init__
    monkeypatch.setattr(
        features.Features, "__init__", lambda own, *given: bodies.append(1) or make(own, *given)
    )
    grid = {"pool": ["max", "blur"], "seed": [0, 1, 2]}
    runs = cj.run_sweep(
        grid,
        other_task(),
        weights=parent,
        freeze="body",
        stride=2,
        **QUICK,
        pool_padding="same",
        **{"model.layers.conv1.stride": 1},
    )
    assert [run.outcome for run in runs] == ["finished"] * 6
    assert len(bodies) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window": 5}, "conv1.w is 3×3×1×4 in the weights, and 5×5×1×4 in the network"),
        ({"pool": "conv"}, "pool1.[wb] is absent in the weights"),
        ({"residual": False}, "skip1.w is 1×1×1×4 in the weights, and absent in the network"),
        ({"freeze": "fc1"}, "leaves nothing to train"),
        ({"freeze": "conv9"}, "unknown train.freeze 'conv9'"),
        ({"weights": "nets/gone.safetensors"}, "there is no checkpoint file"),
    ],
)
def test_a_mismatch_names_the_first_tensor(parent, settings, message):
    with pytest.raises(cj.CnnjaxError, match=message):
        cj.train(bars(), **{"weights": parent} | QUICK | settings)


def test_best_can_be_fine_tuned_and_runs_follow_the_weights_content():
    first = cj.train(bars(), **DESIGN, epochs=1)
    tuned = cj.train(other_task(), weights="best", freeze="body", epochs=1)
    assert_close(tuned.model.params["conv2"], first.model.params["conv2"], 0)
    assert cj.train(other_task(), weights=first, freeze="body", epochs=1).reused
    with pytest.raises(cj.CnnjaxError, match="cannot be a Model; save it"):
        cj.train(other_task(), weights=first.model)
    first.model.save("a.safetensors")
    assert cj.train(other_task(), weights="a.safetensors", freeze="body", epochs=1).reused
    tuned.model.save("a.safetensors")
    assert not cj.train(other_task(), weights="a.safetensors", freeze="body", epochs=1).reused


def save_photos(size, mode="RGB"):
    for number, (image, label) in enumerate(zip(*bars(30), strict=True)):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize(size).convert(mode).save(f"photos/{label}/{number}.png")
    return {"data": "folder", "path": "photos"}


@pytest.mark.parametrize("size", [(640, 480), (33, 33), (9, 9), (700, 12)])
def test_every_trial_of_the_readmes_grid_fits_the_photo_recipe(size):
    photos = save_photos(size)
    grid = [word.partition("=")[2].split(",") for word in EXAMPLE.split()[3:]]
    for stride, window, pool in itertools.product(*grid):
        net = cj.design(**photos, stride=int(stride), window=int(window), pool=pool)
        assert (net.output_shape, "global_pool1" in net.names) == ((3,), True)
        assert net.input_shape[0] * net.input_shape[1] < 5000


def test_the_users_keys_win_over_the_recipe():
    photos = save_photos((80, 60))
    assert cj.design(**photos, shape=[20, 20, 1]).input_shape == (20, 20, 1)
    for own in {"hidden": [7]}, {"model.layers.conv1.stride": 2}, {"model": "one_conv"}:
        net = cj.design(**photos, **own)
        assert (net.input_shape, net.names[:4]) == ((60, 80, 3), ("conv1", "act1", "pool1", "fc1"))
    assert "norm1" not in cj.design(**save_photos((28, 28), "L")).names


def test_the_printed_recipe_pasted_is_the_same_run(caplog, shell):
    photos = save_photos((12, 10))
    with caplog.at_level("INFO"):
        run = cj.train(**photos, epochs=1)
    (line,) = [message for message in caplog.messages if "model.head=avg" in message]
    assert "flip" not in line
    assert "train.epochs" not in line
    pasted = dict(word.split("=") for word in shlex.split(line.partition(": ")[2]))
    settings = {key: yaml.safe_load(value) for key, value in pasted.items()}
    assert cj.train(**photos, epochs=1, **settings).run_id == run.run_id
    assert cj.evaluate(run).accuracy == run.test_accuracy
    summary = shell("summary", "data=folder", "data.path=photos").stdout
    assert summary == f"{cj.summarize(run.model.network)}\n"


def test_images_that_the_weights_were_trained_on_are_not_held_out(parent):
    """In another order, the same arrays would be split differently."""
    images, labels = (array[::-1] for array in bars())
    run = cj.train((images, labels), weights=parent, **QUICK)
    before, after = cj.load(parent).record, run.model.record
    assert len(after["test"]) == len(before["test"])
    assert not np.isin([*after["val"], *after["test"]], before["train"]).any()


def test_freezing_random_layers_is_doubted(caplog):
    cj.train(bars(), **DESIGN, freeze="body", **QUICK)
    assert "train.freeze without model.weights" in caplog.text
