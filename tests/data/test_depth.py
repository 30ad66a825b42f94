"""Whatever is deeper than 8 bits gets one scale for the whole set."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cnnjax as cj
from cnnjax.data import Preparation, as_images
from cnnjax.tracking.served import Served
from tests.data.samples import dataset, noise, save
from tests.helpers import assert_close, bars, train

pytestmark = pytest.mark.usefixtures("own_cache")
TWIN, LABELS = noise(20, 12), np.arange(20) % 2
TWIN[3] //= 8  # a dark image, which must stay dark
DEEP = {
    "narrow": 30000 + 3 * TWIN.astype("u2"),
    "signed": 7 * TWIN.astype("i4") - 1000,
    "large": 2 * TWIN.astype("i4") + 2**30,
    "faint": (0.4 + TWIN / 25500).astype("f4"),
    "centred": (TWIN / 127.5 - 1).astype("f4"),
    "to 255": TWIN.astype("f4"),
}


def save_all(images, suffix="tif", folder="data"):
    for number, image in enumerate(images):
        save(image, f"{folder}/{2 * number // len(images)}/{number:03}.{suffix}")


@pytest.mark.parametrize("kind", DEEP)
def test_deep_files_and_arrays_equal_their_8_bit_twin(kind):
    save_all(DEEP[kind])
    for source in "data", (DEEP[kind], LABELS):
        assert dataset(source).images[..., 0].tolist() == TWIN.tolist()


def test_sixteen_bit_colour_keeps_its_low_byte():
    twin = np.stack([TWIN, TWIN[::-1], 255 - TWIN], -1)
    for number, image in enumerate((twin + np.uint16(900)).astype(">u2")):
        chunks = [
            b"IHDR" + struct.pack(">IIBBBBB", 12, 12, 16, 2, 0, 0, 0),
            b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in image)),
            b"IEND",
        ]
        framed = [struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks]
        (file := Path(f"data/{number // 10}/{number:02}.png")).parent.mkdir(
            parents=True, exist_ok=True
        )
        file.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    assert dataset("data").images.tolist() == twin.tolist()


def test_the_scale_is_fitted_on_training_images_and_said():
    save_all(DEEP["narrow"], "png", "data/train")
    save_all(DEEP["narrow"][:2] + 500, "png", "data/test")
    data = dataset("data")
    assert "from values of 30000 to 30765" in data.describe()
    assert data.images[data.test].max() == 255


def test_a_hot_pixel_does_not_flatten_the_rest():
    images = DEEP["narrow"].copy()
    images[0, 0, 0], images[1, 0, 0] = 65535, 0
    assert np.ptp(dataset((images, LABELS)).images[5]) > 30


def test_mixed_depths_are_named():
    save_all([*DEEP["narrow"][:15], *TWIN[15:]])
    data = dataset("data")
    assert data.images[..., 0].tolist() == TWIN.tolist()
    assert data.doubts[0].startswith("The files mix 16- or 32-bit and 8-bit values")


def test_splits_in_other_units_are_refused():
    with pytest.raises(cj.CnnjaxError, match="another scale"):
        dataset({"train": (DEEP["centred"], LABELS), "test": (DEEP["to 255"], LABELS)})


def test_prediction_serving_and_evaluation_use_the_scale_of_training():
    images, labels = bars(120)
    deep = 5000 + images.astype("u2")
    for number, image in enumerate(deep):
        save(image, f"data/{labels[number]}/{number}.png")
    train("folder", path="data").model.save("a.safetensors")
    model, dark = cj.load("a.safetensors"), 5000 + images[0].astype("u2") // 4
    save(dark, "other/0/dark.png")
    want = np.rint((dark - 5000.0) * 255 / images.max()).astype("u1")
    for form in "other", Path("other/0/dark.png").read_bytes(), Image.fromarray(dark), dark:
        assert model.pixels(form)[0, ..., 0].tolist() == want.tolist()
    expected = model.probabilities(want)
    assert_close(
        np.array(Served(model).predict([dark.tolist()])["probabilities"].tolist()), expected
    )
    assert_close(cj.evaluate(model, "folder", path="other").probabilities, expected)
    with pytest.raises(cj.CnnjaxError, match=r"another scale .* images \(5000 to 5239\)"):
        cj.evaluate(model, (images / 255, labels))


@pytest.mark.parametrize("values", [(TWIN[0] / 255).astype("f4"), 257 * TWIN[0].astype("u2")])
def test_values_in_other_units_are_refused_in_every_form(values):
    save(values, "a.tif")
    for form in values, "a.tif", Image.fromarray(values):
        with pytest.raises(cj.CnnjaxError, match=r"training images \(0 to 4095\); convert it"):
            as_images(form, Preparation((12, 12, 1), scale=(0, 4095)))


def test_dark_frames_and_missing_data_are_not_other_units():
    values = np.array([[[0, 1, 1, 0]], [[-99999, -99999, 0, 4095]]])
    for image, want in zip(values, ([0, 0, 0, 0], [0, 0, 0, 255]), strict=True):
        assert as_images(image, Preparation((1, 4, 1), scale=(0, 4095))).ravel().tolist() == want


def test_floats_to_1_among_16_bit_files_are_refused():
    save_all([*(257 * TWIN[:19].astype("u2")), (TWIN[19] / 255).astype("f4")])
    with pytest.raises(cj.CnnjaxError, match=r"019\.tif: the image is on another scale"):
        dataset("data")


def test_a_model_of_8_bit_images_cannot_guess_another_scale():
    with pytest.raises(cj.CnnjaxError, match="black and white are unclear"):
        train().model.predict(bars(2)[0] / 128 - 1)


def test_starting_again_for_a_deep_file_raises_no_warning(monkeypatch, recwarn):
    monkeypatch.setattr("cnnjax.data.decoding.WORTH_THREADS", -1)
    save_all(DEEP["narrow"])
    dataset("data")
    assert not recwarn.list
