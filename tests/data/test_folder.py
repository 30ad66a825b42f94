import os
import unicodedata
from pathlib import Path

import pytest
from PIL import Image

from cnnjax import CnnjaxError
from cnnjax.config import DataConfig
from cnnjax.data import decoding, finding, load_collection, split
from tests.data.samples import dataset, noise, save

pytestmark = pytest.mark.usefixtures("own_cache")


def make(*names, colour=90, size=(6, 4)):
    for name in names:
        path = Path("data", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L" if isinstance(colour, int) else "RGB", size, colour).save(path)


def load(shape=None):
    return load_collection(DataConfig(source="folder", path="data"), shape)


def test_clutter_is_ignored():
    make(
        "a/1.JPG",
        "b/2.png",
        ".ipynb_checkpoints/3.png",
        "a/.ipynb_checkpoints/4.png",
        "__MACOSX/a/5.png",
    )
    for name in ".DS_Store", "a/._1.JPG", "b/notes.txt", "b/Thumbs.db":
        Path("data", name).write_text("clutter")
    Path("data/empty").mkdir()
    Path("data/a/loop").symlink_to(Path("data/a").absolute())
    data = load()
    assert (data.classes, data.labels.tolist(), data.images.shape) == (
        ("a", "b"),
        [0, 1],
        (2, 4, 6, 1),
    )


def test_a_class_has_one_index_in_every_split():
    composed = "café, 猫"
    make("train/a b/1.png", f"train/{composed}/1.png", "train/z/1.png", "Test/z/1.png")
    make(f"valid/{unicodedata.normalize('NFD', composed)}/1.png")
    data = load()
    assert data.classes == ("a b", composed, "z")
    assert {split: data.labels[rows].tolist() for split, rows in data.indices().items()} == {
        "train": [0, 1, 2],
        "val": [1],
        "test": [2],
    }


def test_a_class_may_be_called_train_and_numbers_sort_as_numbers():
    make("car/1.png", "train/1.png")
    assert load().classes == ("car", "train")
    Path("data/car").rename("data/10")
    Path("data/train").rename("data/9")
    assert load().classes == ("9", "10")


def test_a_class_that_training_lacks_is_an_error():
    make("train/cat/1.png", "train/dog/1.png", "test/cats/1.png")
    with pytest.raises(CnnjaxError, match="'cats'; did you mean 'cat'"):
        load()


def test_the_shape_is_the_median_and_one_colour_file_makes_it_colour(monkeypatch):
    monkeypatch.setattr(finding, "SAMPLED_FILES", 3)
    make(*(f"a/{number}.png" for number in range(7)))
    make("b/0.png", size=(30, 50), colour=(255, 0, 0))
    assert load().images.shape == (8, 4, 6, 3)
    assert load().images[7, 0, 0].tolist() == [255, 0, 0]
    assert load((5, 5, 1)).images.shape == (8, 5, 5, 1)


def test_photographs_are_scaled_down():
    make("a/1.jpg", "b/1.jpg", size=(2048, 1024))
    assert load().images.shape == (2, 128, 256, 1)


def test_every_unreadable_file_is_named_at_once():
    make("a/good.png", "a/cut.jpg", "b/good.png", size=(64, 64))
    Path("data/a/cut.jpg").write_bytes(Path("data/a/cut.jpg").read_bytes()[:-30])
    Path("data/b/empty.png").touch()
    Path("data/b/page.jpg").write_text("<html>")
    Path("data/b/gone.png").symlink_to("nowhere")
    with pytest.raises(CnnjaxError, match="cannot read 4 of the images") as error:
        load()
    assert all(
        name in str(error.value) for name in ("cut.jpg", "empty.png", "page.jpg", "gone.png")
    )


def test_worker_processes_keep_the_order(monkeypatch):
    monkeypatch.setattr(decoding, "WORTH_PROCESSES", 0)
    for number in range(40):
        make(f"{'ab'[number // 20]}/{number:02}.png", colour=number)
    assert load().images[:, 0, 0, 0].tolist() == list(range(40))


def test_the_cache_is_used_until_a_file_changes(monkeypatch):
    make("a/1.bmp", "b/1.bmp")
    before, times = load(), Path("data/a/1.bmp").stat()
    with monkeypatch.context() as patch:
        patch.delattr("cnnjax.data.pictures.decode")
        assert load().fingerprint == before.fingerprint
    make("a/1.bmp", colour=7)
    os.utime("data/a/1.bmp", ns=(times.st_atime_ns, times.st_mtime_ns))
    after = load()
    assert (after.images[0].max(), before.images[0].max()) == (7, 90)
    assert after.fingerprint != before.fingerprint


@pytest.mark.parametrize("name", ["content", "meta.json"])
@pytest.mark.parametrize(
    "damage", [lambda b: b[:5], lambda b: b.replace(b"Z", b"Y").replace(b'"a"', b'"c"')]
)
def test_a_damaged_cache_is_rebuilt(own_cache, name, damage):
    make("a/1.png", "b/1.png", colour=ord("Z"))
    fingerprint = load().fingerprint
    (file,) = own_cache.rglob(name)
    file.write_bytes(damage(file.read_bytes()))
    again = load()
    assert (again.fingerprint, again.classes, again.images.min()) == (
        fingerprint,
        ("a", "b"),
        ord("Z"),
    )


@pytest.mark.parametrize("beside", [".", "outputs"])
def test_split_folders_never_become_classes(beside):
    make("training_set/1.png", "test_set/1.png")
    Path("data", beside).mkdir(exist_ok=True)
    with pytest.raises(CnnjaxError, match="need a folder for each class"):
        load()
    make("training_set/cat/1.png", "training_set/dog/1.png", "test_set/dog/1.png")
    assert (load().classes, load().counts) == (("cat", "dog"), {"train": 2, "test": 1})
    make("single_prediction/1.png")
    with pytest.raises(CnnjaxError, match="has split folders, but also single_prediction"):
        load()


def test_other_folders_may_speak_of_a_split():
    make("train/cat/1.png", "train/dog/1.png", "test/cat/1.png")
    for name in "test_results", "train_logs", "notes":
        Path("data", name).mkdir()
    assert load().counts == {"train": 2, "test": 1}


def test_classes_may_speak_of_a_split():
    make("train_station/day/1.png", "test_track/1.png", "airport/1.png")
    assert load().classes == ("airport", "test_track", "train_station")


@pytest.mark.parametrize(
    ("name", "doubt"),
    [
        ("loose.png", "Leaving out 1 image in data, in no class folder."),
        ("dog/scan.dcm", "Leaving out 1 file of an unread kind: data/dog/scan.dcm."),
        ("bird/notes.txt", "Leaving out bird in data, with no images."),
        (
            "dog/pug/1.png",
            "The folders inside dog are neither classes nor splits: all of dog/pug count as dog.",
        ),
    ],
)
def test_what_is_suspect_in_a_layout_is_named(name, doubt):
    make("cat/1.png", "dog/1.png")
    assert load().doubts == []
    Path("data", name).parent.mkdir(exist_ok=True)
    Path("data", name).write_bytes(Path("data/cat/1.png").read_bytes())
    assert [line.replace(f"{Path.cwd()}/", "") for line in load().doubts] == [doubt]


def test_a_path_one_level_too_high_is_explained():
    make("images/cat/1.png", "images/dog/1.png")
    with pytest.raises(CnnjaxError, match=r"(?s)not only images.*images/cat, images/dog"):
        split(load(), DataConfig())


@pytest.mark.parametrize("names", [("train", "Test"), ("training_set", "test_set"), (".", "test")])
def test_split_folders_may_lie_inside_the_classes(names):
    make(*(f"{name}/{inner}/1.png" for name in ("cat", "dog") for inner in names), "dog/2.png")
    data = load()
    assert (data.counts, data.labels.tolist()) == ({"train": 3, "test": 2}, [0, 1, 1, 0, 1])
    assert (Path(data.files[3]).parent.name, data.doubts) == (names[1], [])


def save_classes(*names):
    for number, image in enumerate(noise(4 * len(names))):
        save(image, f"data/{names[number % len(names)]}/{number}.png")


@pytest.mark.parametrize(
    "name", ["Cat", "cat copy", "cat - Copy (2)", "cat (1)", "sea-lion", "unlabeled", "test"]
)
def test_a_folder_that_is_probably_no_class_of_its_own_is_refused(name):
    save_classes("cat", "sea lion", name)
    with pytest.raises(CnnjaxError, match=r"like (one|a) class: .* or rename"):
        dataset("data")
    assert len(load().classes) == 3


def test_classes_may_have_similar_names():
    save_classes("a", "A", "1", "-1", "type (1)", "type (2)", "hard copy", "train", "valid")
    data = dataset("data")
    assert (len(data.classes), data.doubts) == (9, [])
