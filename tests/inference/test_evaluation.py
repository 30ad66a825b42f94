"""Training images are never scored unasked, and the figures are right."""

import csv
import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn import metrics

import cnnjax as cj
from cnnjax.config import DataConfig
from cnnjax.data import load_collection
from cnnjax.inference.scores import Evaluation
from tests.data.samples import dataset, noise, save, save_scenes, scene
from tests.helpers import bars, train


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A folder, a model of it, and the names of the files in each split."""
    folder = tmp_path_factory.mktemp("scenes")
    save_scenes(folder, range(60))
    run = train("folder", path=folder, shape=[10, 10, 1], fit="crop", epochs=1)
    run.model.save(file := folder.with_suffix(".safetensors"))
    data = dataset(str(folder))
    stems = np.array([Path(file).stem for file in data.collection.files])
    return (
        folder,
        cj.load(file),
        {s: set(stems[getattr(data, s)]) for s in ("train", "val", "test")},
    )


def stems(result):
    return {Path(name).stem for name in result.names}


def test_unchanged_data_is_scored_on_the_test_images_wherever_it_lies(original):
    folder, model, parts = original
    shutil.copytree(folder, "moved")
    assert model.preparation.fit == "crop"
    assert stems(cj.evaluate(model, "folder", path="moved")) == parts["test"]
    for split, names in parts.items():
        assert stems(cj.evaluate(model, "folder", split, path="moved")) == names


def test_training_images_are_left_out_of_a_changed_folder_and_counted(original):
    folder, model, parts = original
    shutil.copytree(folder, "changed")
    next(Path("changed").rglob(f"{min(parts['train'])}.png")).unlink()
    save(scene(100), "changed/a/new.png")
    save(scene(int(max(parts["train"]))).resize((50, 40)), "changed/a/copy.jpg")
    result = cj.evaluate(model, "folder", path="changed")
    assert stems(result) == parts["test"] | {"new"}
    assert "Left out 54 images that training or validation saw" in str(result)
    assert stems(cj.evaluate(model, "folder", "val", path="changed")) == parts["val"]
    asked = cj.evaluate(model, "folder", "all", path="changed")
    assert (len(asked.labels), asked.seen.sum(), asked.validated) == (61, 48, 6)


def test_a_folder_of_just_the_validation_images_is_scored_as_such(original):
    save_scenes("held", map(int, original[2]["val"]))
    result = cj.evaluate(original[1], "folder", path="held")
    assert (result.split, len(result.labels)) == ("val", 6)


def test_training_images_are_left_out_of_a_folder_split_again(original):
    _, model, parts = original
    save_scenes("again/train", range(30))
    save_scenes("again/test", range(30, 60))
    want = {str(seed) for seed in range(30, 60)} & parts["test"]
    assert stems(cj.evaluate(model, "folder", path="again")) == want


def test_training_images_are_left_out_of_a_converted_folder(original):
    folder, model, parts = original
    for file in folder.rglob("*.png"):
        with Image.open(file) as image:
            save(image.resize((72, 48)), f"small/{file.parent.name}/{file.stem}.jpg")
    assert stems(cj.evaluate(model, "folder", path="small")) == parts["test"]
    save_scenes("other", range(100, 140))
    assert cj.evaluate(model, "folder", path="other").left_out == 0


def test_nothing_but_training_images_is_an_error(original):
    save_scenes("seen", sorted(map(int, original[2]["train"]))[:9])
    with pytest.raises(cj.CnnjaxError, match="all 9 of these images were trained on"):
        cj.evaluate(original[1], "folder", path="seen")


def test_an_ensemble_is_scored_on_what_no_member_saw():
    images, labels = bars()
    parts = [(images[part], labels[part]) for part in (slice(0, 150), slice(60, 210))]
    first, second = (np.r_[data.train, data.val] for data in map(dataset, parts))
    seen = {*first, *(60 + second)}
    result = cj.evaluate([train(part).model for part in parts], (images, labels))
    assert set(result.index) == set(range(240)) - seen


def test_a_checkpoint_of_digits_is_not_scored_on_its_training_digits():
    digits = load_collection(DataConfig(), None)
    some = digits.images[::2], digits.labels[::2]
    train(some, epochs=1).model.save("digits.safetensors")
    result = cj.evaluate("digits.safetensors")
    assert set(result.index) == {*range(1, 5000, 2), *(2 * dataset(some).test)}
    assert Path("digits.safetensors").stat().st_size < 60_000


def test_a_given_test_split_is_scored_whole_and_its_copies_are_not_trained_on():
    images, labels = bars(150)
    data = {"train": (images[:120], labels[:120]), "test": (images[110:], labels[110:])}
    run = train(data)
    result = cj.evaluate(run, data)
    assert (len(result.labels), result.seen.sum(), result.accuracy) == (40, 0, run.test_accuracy)


def test_a_published_test_split_is_scored_whole_with_the_figure_without_copies(monkeypatch):
    monkeypatch.setattr("cnnjax.data.splitting.STANDARD", ["arrays"])
    images, labels = bars(150)
    data = {"train": (images[:120], labels[:120]), "test": (images[110:], labels[110:])}
    run = train(data)
    result = cj.evaluate(run, data)
    assert (len(result.labels), result.accuracy) == (40, run.test_accuracy)
    clean = np.mean(np.array(run.model.predict(images[120:]), int) == labels[120:])
    assert (
        f"10 of these are training images or copies of one; without them, accuracy is {clean:.4f}"
        in str(result)
    )


def scores(labels, probabilities, groups=None, classes=None, names=None):
    rows = np.arange(len(labels))
    classes = classes or tuple(map(str, range(probabilities.shape[1])))
    groups = rows if groups is None else groups
    return Evaluation(classes, "test", rows, labels, probabilities, names, groups, rows < 0)


def test_the_figures_equal_scikit_learns_and_scipys():
    rng = np.random.default_rng(0)
    labels = rng.choice(8, 300, p=np.arange(1, 9) / 36)
    probabilities = rng.random((300, 8)) + 0.3 * np.eye(8)[labels]
    result, predictions = scores(labels, probabilities), probabilities.argmax(1)
    got = [
        [own[k] for own in result.per_class.values()]
        for k in ("precision", "recall", "f1", "images")
    ]
    np.testing.assert_allclose(got, metrics.precision_recall_fscore_support(labels, predictions))
    interval = stats.binomtest(int((predictions == labels).sum()), 300).proportion_ci(
        method="wilson"
    )
    figures = json.loads(json.dumps(result.as_dict()))
    assert figures["interval"] == pytest.approx(list(interval))
    assert figures["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(labels, predictions)
    )
    assert figures["top5_accuracy"] == metrics.top_k_accuracy_score(labels, probabilities, k=5)
    thrice = scores(labels.repeat(3), probabilities.repeat(3, 0), np.arange(300).repeat(3))
    assert thrice.interval == pytest.approx(result.interval)


def test_a_model_that_gives_one_answer_is_called_that():
    text = str(scores(np.repeat([0, 1], [95, 5]), np.tile([0.9, 0.1], (100, 1))))
    assert "balanced accuracy 0.5000, majority share 0.9500" in text
    assert "one answer, 0, to every image" in text
    assert "no better than always giving the commonest answer" in text
    assert not scores(np.arange(100) % 2, np.eye(2)[np.arange(100) % 2]).notes


def test_rows_put_confident_mistakes_first_and_stay_text():
    first = np.array([0.9, 0.3, 0.6, 0.01])
    names = ["a.png", "b.png", "=c.png", str(Path.cwd() / "d.png")]
    result = scores(np.zeros(4, int), np.c_[first, 1 - first], None, ("+x", "y"), names)
    result.save("scores.csv")
    assert list(csv.reader(Path("scores.csv").read_text().splitlines())) == [
        ["path", "label", "predicted", "probability", "label_probability", "correct"],
        ["d.png", "'+x", "y", "0.990000", "0.010000", "0"],
        ["b.png", "'+x", "y", "0.700000", "0.300000", "0"],
        ["./=c.png", "'+x", "'+x", "0.600000", "0.600000", "1"],
        ["a.png", "'+x", "'+x", "0.900000", "0.900000", "1"],
    ]
    with pytest.raises(cj.CnnjaxError, match=r"name a \.csv file"):
        result.save("scores.xlsx")


def test_noise_saved_three_times_scores_chance():
    images, labels = noise(200, 10).repeat(3, 0), (np.arange(200) % 2).repeat(3)
    run = train((images, labels), hidden=[64], epochs=25, lr=0.01, test_fraction=0.3)
    assert run.test_accuracy < 0.7


def test_the_scores_never_replace_the_table_of_labels():
    Path("labels.csv").write_text(table := "path,label\n")
    with pytest.raises(cj.CnnjaxError, match="holds the labels"):
        cj.evaluate(train(), "csv", out="./labels.csv", path="labels.csv")
    assert Path("labels.csv").read_text() == table


def test_numbered_classes_count_only_through_a_published_order():
    images, labels = bars()
    model = train((images, np.array(["across", "down", "none"])[labels])).model
    with pytest.raises(cj.CnnjaxError, match=r"only numbered.*named \(across, down, none\)"):
        cj.evaluate(model, (images, labels), "all")
    published = dataclasses.replace(model, classes=("top", "coat", "bag"))
    assert cj.evaluate(published, (images, labels), "all").labels[:4].tolist() == [0, 1, 2, 0]
