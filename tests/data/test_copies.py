"""Copies of a picture are found, stay on one side of a split, and are named."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy.sparse import coo_array, csgraph

from cnnjax import CnnjaxError
from cnnjax.config import DataConfig
from cnnjax.data import identity, load_collection, split
from tests.data.samples import dataset, noise, save, save_scenes, scene

pytestmark = pytest.mark.usefixtures("own_cache")


def by_name(data):
    return {Path(file).name: g for file, g in zip(data.collection.files, data.groups, strict=True)}


@pytest.mark.parametrize("shape", [None, (12, 12, 1)])
def test_saved_again_or_resized_is_a_copy_and_cropped_or_flipped_is_not(shape):
    save_scenes("data", range(12))
    picture = scene(0)
    copies = {
        "same.bmp": picture,
        "again.jpg": picture,
        "again.webp": picture,
        "half.png": picture.resize((48, 32)),
        "large.jpg": picture.resize((600, 400)),
        "square.png": picture.resize((80, 80)),
    }
    others = {
        "crop.png": picture.crop((8, 6, 96, 64)),
        "flip.png": ImageOps.mirror(picture),
        "grey.png": picture.convert("L"),
    }
    for name, image in (copies | others).items():
        save(image, f"data/a/{name}")
    groups = by_name(dataset("data", shape=shape))
    assert {name for name in groups if groups[name] == groups["0.png"]} == {"0.png", *copies}
    assert len(set(groups.values())) == 12 + len(others)


def test_copies_stay_on_one_side_of_every_drawn_split():
    rng = np.random.default_rng(0)
    picture = rng.permutation(np.repeat(np.arange(900), rng.integers(1, 5, 900)))
    images = noise(900, 20)[picture] + rng.integers(-2, 3, (len(picture), 20, 20))
    arrays = np.uint8(images.clip(0, 255)), picture % 3
    for settings in {}, {"split_seed": 3}, {"folds": 4}, {"split": "last", "val_fraction": 0.5}:
        data = dataset(arrays, **settings)
        assert sum(len(set(picture[part])) for part in (data.train, data.val, data.test)) == 900
    assert len(set(data.groups)) == 900
    assert len(dataset(arrays).test) / len(picture) == pytest.approx(0.1, abs=0.005)


def test_copies_across_given_splits_leave_training_and_two_labels_are_named():
    save_scenes("data/train", range(20))
    save_scenes("data/test", range(20, 24))
    save(scene(2).resize((60, 40)), "data/test/a/small.jpg")
    save(scene(3), "data/train/a/wrong.png")
    data = dataset("data")
    assert data.doubts == ["1 picture under two labels: train/a/wrong.png = train/b/3.png."]
    assert (len(data.train) + len(data.val), data.test_copies.tolist()) == (20, [False] * 5)
    assert "less 1 with a copy or group in test, such as train/a/2.png)" in data.describe()
    assert data.describe().endswith("5 test (as given); 2 are copies")


def test_a_published_split_keeps_its_copies_and_a_drawn_one_avoids_them():
    images, labels = noise(40), np.arange(40) % 2
    given = dataset({"train": (images, labels), "test": (images[:30], labels[:30])}).collection
    for inherited in (), range(30):
        data = split(given, DataConfig(source="tfds"), inherited=inherited)
        assert (len(data.train), len(data.val), data.test_copies.sum()) == (36, 4, 30)
        assert data.val.min() >= 30
        assert data.doubts[0].startswith("30 test images with a copy in train: test[0] = train[0]")


@pytest.mark.parametrize(
    ("val", "test", "message"),
    [
        (slice(0, 20, 2), slice(20, 24), "every train image of 0 has a copy, or its group, in val"),
        (slice(20, 24), slice(20, 24), "every val image of 0, 1 has a copy, or its group, in test"),
    ],
)
def test_splits_that_share_too_much_are_refused(val, test, message):
    images, labels = noise(24), np.arange(24) % 2
    parts = {"train": slice(20), "val": val, "test": test}
    with pytest.raises(CnnjaxError, match=message):
        dataset({name: (images[part], labels[part]) for name, part in parts.items()})


@pytest.mark.parametrize(("others", "groups"), [(200, 201), (40, 80)])
def test_a_long_burst_stays_whole_unless_it_is_much_of_its_class(others, groups):
    burst = noise(1, 20, seed=1) + np.random.default_rng(0).normal(0, 2, (40, 20, 20))
    images = np.concatenate([np.uint8(burst.clip(0, 255)), noise(others, 20)])
    labels = np.r_[np.zeros(40, int), np.arange(others) % 2]
    assert len(set(dataset((images, labels)).groups)) == groups


def test_frames_from_a_fixed_camera_are_not_copies():
    frames = np.asarray(scene(0)) + np.random.default_rng(0).normal(0, 3, (80, 64, 96, 3))
    assert len(set(dataset((np.uint8(frames.clip(0, 255)), np.arange(80) % 2)).groups)) == 80


def test_pictures_that_differ_only_in_hue_or_in_one_spot_are_not_copies():
    images = np.zeros((8, 32, 32, 3), np.uint8)
    images[:, 8:24, 8:24] = 76
    images[0, 8:24, 8:24], images[1, 8:24, 8:24] = (255, 0, 0), (0, 130, 0)
    for row in range(3, 8):
        images[row, 10:13, 2 * row + 4 : 2 * row + 7] = 255
    assert len(set(dataset((images, np.arange(8) % 2)).groups)) == 8


def test_ids_follow_content_not_name_or_shape():
    save_scenes("data", range(10))
    before = dataset("data")
    Path("data/a/0.png").rename("data/a/z.png")
    after = dataset("data", shape=(5, 5, 1))
    assert after.ids[4] == before.ids[0]
    assert set(after.ids) == set(before.ids)
    assert len(set(before.ids)) == 10


@pytest.mark.parametrize("folder", ["mnist_folder", "fashion_folder"])
def test_under_a_thousandth_of_a_standard_set_is_joined(folder, request):
    data = load_collection(
        DataConfig(source="idx", path=str(request.getfixturevalue(folder))), None
    )
    assert np.mean(np.bincount(data.groups)[data.groups] > 1) < 0.001


def test_enlarged_digits_are_found_among_thousands():
    digits = load_collection(DataConfig(), None)
    images = np.array([Image.fromarray(d[..., 0]).resize((40, 40)) for d in digits.images[::50]])
    given = {"train": (digits.images, digits.labels), "test": (images, digits.labels[::50])}
    data = dataset(given, shape=(28, 28, 1))
    assert np.mean(data.groups[data.test] == np.arange(0, 5000, 50)) > 0.95


@pytest.mark.parametrize("seed", range(5))
def test_components_equal_scipys(seed):
    left, right = np.random.default_rng(seed).integers(300, size=(2, 60 * (seed + 1)))
    graph = coo_array((np.ones(len(left)), (left, right)), (300, 300))
    want = identity.first_alike(csgraph.connected_components(graph, directed=False)[1])
    assert identity.components(300, left, right).tolist() == want.tolist()
