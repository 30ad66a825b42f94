import numpy as np
import pytest
import scipy.ndimage

from cnnjax.config import AugmentConfig
from cnnjax.execution.augment import augment, draw, views

IMAGE = np.arange(1, 10, dtype=np.uint8).reshape(1, 3, 3, 1)


def changed(config, **draws):
    arrays = {name: np.array([value]) for name, value in draws.items()}
    return augment(AugmentConfig(**config), IMAGE, arrays)[0, :, :, 0].tolist()


def test_shift_flip_and_cutout():
    assert changed({"shift": 1}, shift=[1, -1]) == [[0, 0, 0], [2, 3, 0], [5, 6, 0]]
    assert changed({"shift": 1, "fill": "reflect"}, shift=[0, 1]) == [
        [2, 1, 2],
        [5, 4, 5],
        [8, 7, 8],
    ]
    assert changed({"flip": True}, flip=True) == [[3, 2, 1], [6, 5, 4], [9, 8, 7]]
    assert changed({"cutout": 2}, cutout=[-1, 1]) == [[1, 0, 0], [4, 5, 6], [7, 8, 9]]


@pytest.mark.parametrize(("fill", "mode"), [("black", "grid-constant"), ("reflect", "mirror")])
def test_rotation_is_scipys(fill, mode):
    images = np.random.default_rng(0).integers(0, 256, (2, 7, 10, 3), np.uint8)
    angles = np.float32([25, -140])
    draws = {"angle": np.radians(angles), "zoom": np.ones((2, 2), "f4")}
    turned = augment(AugmentConfig(rotate=180, fill=fill), images, draws)
    for got, image, angle in zip(turned, images, angles, strict=True):
        want = scipy.ndimage.rotate(image * 1.0, angle, reshape=False, order=1, mode=mode)
        np.testing.assert_allclose(got, want, atol=0.51)
    drawn = draw(AugmentConfig(rotate=30), (7, 10, 3), np.arange(999), 0, seed=0)["angle"]
    assert np.degrees([drawn.min(), drawn.max()]) == pytest.approx([-30, 30], abs=0.5)


def test_zoom_stretches_each_axis_about_the_centre():
    down, across = np.indices((5, 5))
    ramp = np.uint8(40 * down + 4 * across)[None, :, :, None]
    draws = {"angle": np.zeros(1, "f4"), "zoom": np.float32([[2, 0.5]])}
    zoomed = augment(AugmentConfig(zoom=0.5), ramp, draws)[0, :, :, 0]
    assert zoomed[:, 2].tolist() == [48, 68, 88, 108, 128]
    assert zoomed[2].tolist() == [0, 80, 88, 96, 0]
    drawn = draw(AugmentConfig(zoom=0.2), (5, 5, 1), np.arange(999), 0, seed=0)
    assert [drawn["zoom"].min(), drawn["zoom"].max()] == pytest.approx([0.8, 1.2], abs=0.005)
    assert not drawn["angle"].any()


def test_alternating_flips_show_each_image_both_ways():
    config, order = AugmentConfig(flip="alternate"), np.arange(200)
    first = draw(config, (3, 3, 1), order, 0, seed=0)["flip"]
    second = draw(config, (3, 3, 1), order[::-1], 1, seed=0)["flip"][::-1]
    assert (first != second).all()
    assert 70 < first.sum() < 130


def test_neighbours_are_the_image_and_its_four_shifts():
    shifts = draw(AugmentConfig(neighbours=True), (3, 3, 1), np.arange(5), 0, seed=0)["shift"]
    assert sorted(shifts.tolist()) == [[-1, 0], [0, -1], [0, 0], [0, 1], [1, 0]]


def test_views_at_evaluation():
    assert len(views(AugmentConfig(shift=2, flip=True), IMAGE)) == 1
    seen = views(AugmentConfig(test_flip=True, test_shift=True), IMAGE)
    assert len({np.asarray(view).tobytes() for view in seen}) == 6
