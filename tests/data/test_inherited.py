"""Images that the starting weights were trained on are not held out."""

import numpy as np
import pytest

from cnnjax import CnnjaxError
from cnnjax.config import DataConfig
from cnnjax.data import split
from tests.data.samples import dataset, noise


@pytest.fixture(scope="module")
def collection():
    return dataset((noise(200), np.arange(200) % 2)).collection


def test_drawn_splits_avoid_them(collection):
    data = split(collection, DataConfig(), inherited=range(150))
    assert (len(data.val), len(data.test), data.doubts) == (18, 20, [])
    assert min(*data.val, *data.test) >= 150


def test_a_model_of_the_same_data_keeps_its_splits(collection):
    first = split(collection, DataConfig())
    second = split(collection, DataConfig(), inherited=first.train.tolist())
    assert second.fingerprint == first.fingerprint


@pytest.mark.parametrize("settings", [{"split_seed": 1}, {"split": "last"}, {"folds": 3}])
def test_they_stay_in_training_however_the_splits_are_drawn(collection, settings):
    known = [*range(120), 199]
    for seed in range(3):
        data = split(collection, DataConfig(**settings), seed, known)
        assert set(known) < set(data.train)
        assert len(data.val) >= 17


def test_folds_cover_the_other_images(collection):
    folds = [split(collection, DataConfig(folds=3), seed, range(150)) for seed in range(3)]
    held = np.concatenate([folds[0].test, *(data.val for data in folds)])
    assert sorted(held) == list(range(150, 200))


@pytest.mark.parametrize("folds", [None, 3])
def test_nothing_new_to_validate_on_is_an_error(collection, folds):
    with pytest.raises(CnnjaxError, match=r"add new images, or train with data\.refit=true"):
        split(collection, DataConfig(folds=folds), inherited=range(190))
    data = split(collection, DataConfig(refit=True), inherited=range(190))
    assert (len(data.train), data.test.tolist()) == (190, list(range(190, 200)))


def test_a_split_seed_that_they_leave_no_choice_is_an_error(collection):
    with pytest.raises(CnnjaxError, match="split_seed=1 would change nothing"):
        split(collection, DataConfig(split_seed=1), inherited=split(collection, DataConfig()).train)


def test_given_splits_do_not_score_them():
    images, labels = noise(30), np.arange(30) % 2
    parts = {"train": slice(20), "val": slice(20, 25), "test": slice(25, 30)}
    given = dataset({name: (images[part], labels[part]) for name, part in parts.items()})
    data = split(given.collection, DataConfig(), inherited=[20, 21, 29])
    assert (data.val.tolist(), data.test.tolist()) == ([22, 23, 24], [25, 26, 27, 28])
    assert "3 val (as given, less 2 that model.weights saw, such as val[0])" in data.describe()
