"""One trial on the host: what it is refused for, what it weighs, keeps and restores."""

import dataclasses
from pathlib import Path

import jax
import numpy as np
import pytest
import sklearn.metrics

import cnnjax as cj
from cnnjax import limits
from cnnjax.config import validate
from cnnjax.config.presets import compose
from cnnjax.execution.augment import nudge
from cnnjax.execution.compile_cache import discard_damaged
from cnnjax.inference import checkpoint
from cnnjax.training.checks import check_memory, check_trainable
from cnnjax.training.learner import Learner
from cnnjax.training.loop import Group
from cnnjax.validation import balanced_accuracy, best_epoch
from tests.helpers import assert_close
from tests.training.test_loop import learner, run


def test_a_norm_that_would_see_one_value_is_refused():
    own = learner(norm=True, batch_size=1)
    check_trainable(own.config, own.network, own.data)
    dense = cj.Network(own.data.shape, [cj.Dense(4), cj.BatchNorm(), cj.Dense(3)])
    with pytest.raises(cj.CnnjaxError, match="norm1 would see one value for each channel"):
        check_trainable(own.config, dense, own.data)


def test_a_containers_limit_counts(monkeypatch):
    Path("groups/job").mkdir(parents=True)
    Path("groups/memory.max").write_text("max\n")
    Path("groups/job/memory.max").write_text("5000000\n")
    Path("own").write_text("0::/job/step\n")
    monkeypatch.setattr(limits, "CGROUPS", Path("groups"))
    monkeypatch.setattr(limits, "OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(limits, "memory_bytes", limits.memory_bytes.__wrapped__)
    assert limits.memory_bytes() == 5_000_000
    with pytest.raises(cj.CnnjaxError, match="training this network takes about"):
        check_memory(validate(compose({})), cj.design())


def test_balanced_weights_give_every_class_the_same_say():
    own = learner(class_weights="balanced", batch_size=7)
    rare = np.flatnonzero(own.data.labels[own.data.train] == 2)[5:]
    data = dataclasses.replace(own.data, train=np.delete(own.data.train, rare))
    batches = Learner(own.config, own.network, data).batches(1)
    totals = np.bincount(batches["label"].ravel(), batches["weight"].ravel())
    assert totals == pytest.approx([len(data.train) / 7 / 3] * 3)


def test_the_metric_chooses_the_epoch():
    labels, predictions = np.random.default_rng(0).integers(0, 4, (2, 50)) ** 2
    want = sklearn.metrics.balanced_accuracy_score(labels, predictions)
    assert balanced_accuracy(predictions, labels) == pytest.approx(want)
    history = [
        {"val_accuracy": a, "val_balanced_accuracy": b, "val_loss": 1}
        for a, b in [(0.95, 0.5), (0.9, 0.8)]
    ]
    assert [best_epoch(history, m) for m in ("accuracy", "balanced_accuracy")] == [0, 1]


def test_without_validation_images_the_last_epoch_is_kept():
    own = learner(epochs=3, patience=1)
    data = dataclasses.replace(own.data, val=own.data.val[:0])
    last = run(Learner(own.config, own.network, data))
    assert last.epochs == 3
    assert_close(last.best, last.state.params, 0)


def test_each_epochs_answers_are_kept_and_shifts_are_scored_against_them():
    own = learner(epochs=3)
    group = Group([own], tuple(jax.devices()[:1]))
    list(group.train(99, lambda count: None))
    images, labels = own.data.images[own.data.val], own.data.labels[own.data.val]
    scores = [epoch["val_accuracy"] for epoch in own.progress.history]
    assert (own.predictions == labels).mean(1).tolist() == scores
    still, *moved = (own.model().predict(x) for x in (images, nudge(images, 1), nudge(images, 2)))
    assert group.shift_consistencies() == [np.mean(np.array(moved) == still)]


def test_a_nudge_moves_in_eight_directions():
    images = np.zeros((8, 5, 5, 1), np.uint8)
    images[:, 2, 2] = 1
    places = {tuple(place[1:3]) for place in np.argwhere(nudge(images, 2))}
    assert places == {(row, column) for row in (0, 2, 4) for column in (0, 2, 4)} - {(2, 2)}


def test_state_is_restored_by_name():
    own = run(learner(), until=1)
    arrays, description = checkpoint.decode(own.snapshot(), Path("memory"))
    (name,) = [name for name in arrays if ".mu['fc1']['w']" in name]
    arrays[name.replace(".mu", ".first_moment")] = arrays.pop(name)
    with pytest.raises(cj.CnnjaxError, match=r"lacks .*mu\['fc1'\]\['w'\]"):
        learner().restore(checkpoint.encode(arrays, description), Path("memory"))


def test_a_half_written_program_is_discarded_and_whole_ones_are_kept(tmp_path):
    jax.jit(lambda x: sum(jax.numpy.sin(x * n) @ x for n in range(200)))(np.ones((3, 3)))
    whole = next(Path(jax.config.values["jax_compilation_cache_dir"]).glob("*-cache")).read_bytes()
    (tmp_path / "whole-cache").write_bytes(whole)
    discard_damaged(tmp_path)
    (tmp_path / "half-cache").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty-cache").touch()
    discard_damaged(tmp_path)
    assert [path.name for path in tmp_path.glob("*-cache")] == ["whole-cache"]
