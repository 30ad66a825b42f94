"""Images that the starting weights were trained on are not held out."""

import numpy as np
import pytest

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


def test_those_that_cannot_be_avoided_are_counted(collection):
    data = split(collection, DataConfig(), inherited=range(190))
    assert data.test_copies.sum() == 10
    assert "18 of the 18 validation images" in data.doubts[0]
    assert "10 of the 20 test images" in data.doubts[1]
    assert (
        collection.identity.found_in(data.record["train"]).tolist() == [True] * 190 + [False] * 10
    )
