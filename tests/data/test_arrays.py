import gzip
import io
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from cnnjax import CnnjaxError
from cnnjax.config import DataConfig
from cnnjax.data import load_collection, split, stored

pytestmark = pytest.mark.usefixtures("own_cache")
IMAGES = np.random.default_rng(0).integers(0, 256, (6, 5, 7), np.uint8)
LABELS = np.array([0, 1, 2, 2, 1, 0])


def npz(shape=None, save=np.savez, **members):
    save("a.npz", **members)
    return load_collection(DataConfig(source="npz", path="a.npz"), shape)


@pytest.mark.parametrize(
    "images",
    [
        *(IMAGES, IMAGES[..., None], IMAGES[:, None], np.asfortranarray(IMAGES)),
        *(IMAGES / 255, np.float16(IMAGES / 255), IMAGES * 1.0, IMAGES.astype(">i4")),
    ],
)
def test_forms_of_images(images, monkeypatch):
    monkeypatch.setattr(stored, "BLOCK_BYTES", 150)
    data = npz(x_train=images, y_train=LABELS, save=np.savez_compressed)
    assert data.images.tolist() == IMAGES[..., None].tolist()


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (LABELS[:, None], "012"),
        (np.eye(3)[LABELS], "012"),
        (LABELS * 1.0, "012"),
        (LABELS + 1, "123"),
        (np.array(list("abé"))[LABELS], "abé"),
        (np.array([b"a", b"b", b"c"])[LABELS], "abc"),
    ],
)
def test_forms_of_labels(labels, classes):
    data = npz(X_train=IMAGES, y_train=labels, test_images=IMAGES[2:4], test_labels=labels[2:4])
    assert (data.classes, data.labels.tolist()) == (tuple(classes), [*LABELS, 2, 2])


def test_flat_rows_and_resizing():
    assert (
        npz((5, 7, 1), x=IMAGES.reshape(6, -1), y=LABELS).images[..., 0].tolist() == IMAGES.tolist()
    )
    assert (npz((9, 9, 3), x=np.full((6, 5, 7), 40, "u1"), y=LABELS).images == 40).all()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"x": IMAGES % 2, "y": LABELS}, "only the integers 0 and 1"),
        ({"x": IMAGES * np.nan, "y": LABELS}, "not numbers"),
        ({"x": IMAGES.reshape(6, -1), "y": LABELS}, "flat rows need data.shape"),
        ({"x": IMAGES, "y": LABELS[:5]}, "6 images but 5 labels"),
        ({"x": IMAGES, "y": LABELS / 4}, "fractions"),
        ({"x": IMAGES, "y": np.ones((6, 3))}, "not one-hot"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "Python objects"),
        ({"arr_0": IMAGES, "arr_1": LABELS}, "holds arr_0, arr_1; it needs x_train"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES}, "it needs"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES, "y_test": LABELS + 1}, "class in test: '3'"),
        (
            {"x": IMAGES / 255, "y": LABELS, "x_test": IMAGES * 1.0, "y_test": LABELS},
            "make them alike",
        ),
    ],
)
def test_what_is_ambiguous_gets_a_message(members, message):
    with pytest.raises(CnnjaxError, match=message):
        npz(**members)


def test_an_npz_that_promises_more_than_it_holds_is_refused():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "u1", "fortran_order": False, "shape": (10**9, 99, 99)}
    )
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
        archive.writestr("y.npy", header.getvalue())
    with pytest.raises(CnnjaxError, match="that it promises"):
        load_collection(DataConfig(source="npz", path="a.npz"), None)


def idx(array, shape=None):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *(shape or array.shape))
        + np.uint8(array).tobytes()
    )


def load_idx(images, name="train-images-idx3-ubyte"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(images)
    Path("train-labels-idx1-ubyte").write_bytes(idx(LABELS))
    return load_collection(DataConfig(source="idx", path="."), None)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "name", ["train-images-idx3-ubyte.gz", "train-images.idx3-ubyte", "sub/train-images-idx3-ubyte"]
)
def test_idx_files(pack, name):
    data = load_idx(pack(idx(IMAGES)), name)
    assert (data.images[..., 0].tolist(), data.labels.tolist()) == (
        IMAGES.tolist(),
        LABELS.tolist(),
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(IMAGES)[:-1], "cut short"),
        (idx(IMAGES)[:6], "cut short"),
        (gzip.compress(idx(IMAGES))[:-20], "cut short"),
        (idx(IMAGES, (6, 60_000, 60_000)), "promises 6×60000×60000"),
        (gzip.compress(idx(IMAGES, (2**31, 28, 28))), "promises"),
        (idx(IMAGES) + b"more", "holds more"),
        (b"<html></html>", "not an IDX file"),
    ],
    ids=range(7),
)
def test_bad_idx_files(content, message):
    with pytest.raises(CnnjaxError, match=f"train-images-idx3-ubyte .*{message}"):
        load_idx(content)


def test_cifar10s_binary_archive():
    planes = np.repeat(np.uint8([10, 20, 30]), 1024)
    with tarfile.open("cifar-10-binary.tar.gz", "w:gz") as archive:
        for label, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
            Path("batch").write_bytes(bytes([label % 5]) + planes.tobytes())
            archive.add("batch", f"cifar-10-batches-bin/{name}.bin")
    data = load_collection(DataConfig(source="cifar10", path="."), None)
    assert (data.counts, data.classes[:2]) == ({"train": 5, "test": 1}, ("airplane", "automobile"))
    assert data.images[3, 31, 0].tolist() == [10, 20, 30]


def test_splits_are_seeded_stratified_and_disjoint():
    config = DataConfig(source="mnist5k", val_fraction=0.125, test_fraction=0.2)
    digits = load_collection(config, None)
    data = split(digits, config)
    counts = [set(np.bincount(data.labels[rows])) for rows in (data.train, data.val, data.test)]
    assert counts == [{350}, {50}, {100}]
    assert sorted([*data.train, *data.val, *data.test]) == list(range(5000))
    assert (split(digits, config).val == data.val).all()
    assert set(split(digits, config.model_copy(update={"split_seed": 1})).val) != set(data.val)


def test_a_rare_class_always_keeps_a_training_image():
    data = split(npz(x=IMAGES, y=np.array([0, 0, 0, 1, 1, 2])), DataConfig())
    assert sorted(data.labels[data.train]) == [0, 1, 2]
    assert len(data.val) > 0


def test_the_last_images_are_held_out_only_if_that_leaves_every_class():
    last = DataConfig(split="last", val_fraction=0.2, test_fraction=0.2)
    data = split(npz(x=IMAGES, y=LABELS), last)
    assert (data.val.tolist(), data.test.tolist()) == ([4], [5])
    with pytest.raises(CnnjaxError, match="whole classes"):
        split(npz(x=IMAGES, y=np.sort(LABELS)), last)


def test_a_gap_in_string_labels_is_no_class():
    labels = np.array(["a", "b", np.nan, "a", None, "b"], object)
    with pytest.raises(CnnjaxError, match="missing values, first at image 2"):
        load_collection(DataConfig(source="arrays"), None, (IMAGES, labels))


def test_emnists_files_are_turned_upright():
    Path("emnist-letters-train-images-idx3-ubyte").write_bytes(idx(IMAGES.swapaxes(1, 2)))
    Path("emnist-letters-train-labels-idx1-ubyte").write_bytes(idx(LABELS))
    data = load_collection(DataConfig(source="idx", path="."), None)
    assert data.images[..., 0].tolist() == IMAGES.tolist()
