"""Copies of a picture are found, stay on one side of a split, and are named."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy.sparse import coo_array, csgraph

from cnnjax.config import DataConfig
from cnnjax.data import identity, load_collection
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


def test_copies_across_given_splits_or_under_two_labels_are_named():
    save_scenes("data/train", range(20))
    save_scenes("data/test", range(20, 24))
    save(scene(2).resize((60, 40)), "data/test/a/small.jpg")
    save(scene(3), "data/train/a/wrong.png")
    data = dataset("data")
    assert data.doubts == [
        "1 picture under two labels: train/a/wrong.png = train/b/3.png.",
        "1 test image with a copy in train: test/a/small.jpg = train/a/2.png.",
    ]
    assert data.test_copies.tolist() == [False, False, True, False, False]
    assert data.describe().endswith("5 test (as given); 2 are copies")


def test_a_drawn_split_avoids_copies_of_a_given_one():
    images, labels = noise(40), np.arange(40) % 2
    data = dataset({"train": (images, labels), "val": (images[:34], labels[:34])})
    assert len(data.test) == 4
    assert data.test.min() >= 34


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
