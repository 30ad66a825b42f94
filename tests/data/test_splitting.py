from pathlib import Path

import numpy as np
import pytest

from cnnjax import CnnjaxError
from cnnjax.config import DataConfig
from cnnjax.data import load_collection, split
from cnnjax.inference import format1
from tests.data.samples import dataset, noise, save, save_scenes, scene

pytestmark = pytest.mark.usefixtures("own_cache")
ARRAYS = noise(300), np.repeat([0, 1, 2], [200, 70, 30])
WITH_VAL = {"train": ARRAYS, "val": (noise(9, seed=1), np.arange(9) % 3)}


def test_the_digits_keep_their_published_split():
    config = DataConfig(val_fraction=0.125, test_fraction=0.2)
    digits = load_collection(config, None)
    data = split(digits, config)
    for name, index in format1.split(digits, config.model_dump()).items():
        assert getattr(data, name).tolist() == index.tolist()


def test_the_split_seed_moves_only_validation():
    first, second = dataset(ARRAYS), dataset(ARRAYS, split_seed=1)
    assert first.test.tolist() == second.test.tolist()
    assert len(np.intersect1d(first.val, second.val)) < len(first.val) / 2
    assert first.fingerprint != second.fingerprint


@pytest.mark.parametrize(("arrays", "how"), [(WITH_VAL, "stratified"), (ARRAYS, "last")])
def test_a_split_seed_that_can_move_nothing_is_an_error(arrays, how):
    with pytest.raises(CnnjaxError, match="split_seed=2 would change nothing"):
        dataset(arrays, split=how, split_seed=2)


def test_one_line_says_where_each_split_came_from():
    assert dataset(WITH_VAL).describe() == (
        "309 images in 3 classes at 8×8×1: "
        "270 train (the rest), 9 val (as given), 30 test (drawn from train)"
    )


def test_files_stay_in_their_split_when_others_come_and_go():
    save_scenes("data", range(100))
    before = dataset("data", shape=(8, 8, 3))
    for file in list(Path("data").rglob("*.png")):
        file.rename(file.with_stem(file.stem[::-1] + "x"))
    save(scene(100), "data/a/0 new.png")
    after = dataset("data", shape=(8, 8, 3))
    assert len(np.intersect1d(before.ids[before.test], after.ids[after.test])) >= 9


def test_folds_are_stratified_and_cover_all_but_the_test_images():
    plain, folds = dataset(ARRAYS), [dataset(ARRAYS, seed, folds=3) for seed in range(4)]
    rest = sorted([*plain.train, *plain.val])
    assert sorted(np.concatenate([data.val for data in folds[:3]])) == rest
    for data in folds:
        assert np.bincount(data.labels[data.val]).tolist() == [60, 21, 9]
        assert (data.test.tolist(), sorted([*data.train, *data.val])) == (plain.test.tolist(), rest)
    assert folds[3].fingerprint == folds[0].fingerprint != folds[1].fingerprint
    assert set(dataset(ARRAYS, folds=3, split_seed=1).val) != set(folds[0].val)


def test_folds_keep_a_given_validation_split():
    assert dataset(WITH_VAL, 1, folds=3).val.tolist() == list(range(300, 309))


def test_more_folds_than_images_is_an_error_for_every_seed():
    with pytest.raises(CnnjaxError, match="folds=9 needs"):
        dataset((noise(8), np.arange(8) % 2), folds=9)


@pytest.mark.parametrize("arrays", [ARRAYS, WITH_VAL])
def test_a_refit_trains_on_all_but_the_test_images(arrays):
    plain, data = dataset(arrays), dataset(arrays, refit=True, folds=3)
    assert data.train.tolist() == sorted([*plain.train, *plain.val])
    assert (data.test.tolist(), len(data.val)) == (plain.test.tolist(), 0)


def test_limits_are_stratified_and_nested_and_leave_the_other_splits():
    whole, (least, small, large) = dataset(ARRAYS), (dataset(ARRAYS, limit=n) for n in (3, 30, 90))
    assert set(least.train) < set(small.train) < set(large.train) < set(whole.train)
    counts = [np.bincount(data.labels[data.train]).tolist() for data in (least, small, large)]
    assert counts == [[1, 1, 1], [20, 7, 3], [60, 21, 9]]
    assert (small.val.tolist(), small.test.tolist()) == (whole.val.tolist(), whole.test.tolist())
    assert dataset(ARRAYS, limit=999).fingerprint == whole.fingerprint
    with pytest.raises(CnnjaxError, match="less than the 3 classes"):
        dataset(ARRAYS, limit=2)


def test_a_set_of_nothing_but_copies_says_so():
    with pytest.raises(CnnjaxError, match="copies of a picture"):
        dataset((noise(2)[np.arange(40) % 2], np.arange(40) % 2))
