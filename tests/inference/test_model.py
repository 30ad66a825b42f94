import dataclasses
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import cnnjax as cj
from cnnjax.data import Preparation
from cnnjax.inference.evaluation import evaluate
from tests.data.samples import dataset
from tests.helpers import assert_close, bars, train

FIXTURE = Path(__file__).with_name("format1.safetensors")
EXPECTED = [[0.3862, 0.4103, 0.2035], [0.3925, 0.3577, 0.2498], [0.3326, 0.1127, 0.5547]]


@pytest.fixture(scope="module")
def trained():
    return train(epochs=4, lr=0.02)


def test_a_checkpoint_of_format_1_still_opens():
    model = cj.load(FIXTURE)
    assert model.classes == ("across", "down", "none")
    assert " ".join(model.network.names) == "conv1 norm1 act1 pool1 local1 dropout1 fc1"
    assert_close(model.probabilities(bars(3)[0]).round(4), np.array(EXPECTED), 2e-4)


def test_a_checkpoint_of_format_2_opens_with_its_preparation_and_images():
    model, (images, labels) = cj.load(FIXTURE.with_stem("format2")), bars(30)
    deep = 2000 + 4 * images.astype("u2")
    want = [[0.4912, 0.1331, 0.3757], [0.1264, 0.3703, 0.5033], [0.4639, 0.2477, 0.2884]]
    assert model.preparation == Preparation((8, 6, 1), "crop", (2000, 2956))
    assert_close(model.probabilities(deep[:3]), np.array(want), 2e-4)
    named = deep, np.array(model.classes)[labels]
    assert cj.evaluate(model, named).index.tolist() == [10, 17, 24]


def test_format_1_keeps_its_own_check_after_it_is_saved_again(trained, caplog):
    """The hash and the indices are those that 0.3.0 gives for this data."""
    how = {"val_fraction": 0.1, "test_fraction": 0.1, "split": "stratified", "split_seed": 3}
    origin = {"content": "cb36cb705dddc8395dad44d1", "split": how, "place": None}
    dataclasses.replace(trained.model, origin=origin, record={}).save("old.safetensors")
    model = cj.load("old.safetensors")
    assert cj.evaluate(model, bars(60)).index.tolist() == [1, 5, 15, 26, 46, 54]
    assert cj.evaluate(model, bars(60), "val").index.tolist() == [2, 27, 31, 36, 37, 53]
    assert len(cj.evaluate(model, bars(59)).index) == 59
    assert "format 1 cannot tell" in caplog.text
    with pytest.raises(cj.CnnjaxError, match="the data has changed"):
        evaluate(model, lambda how: dataset(bars(59)).collection, own_data=True)


def test_saving_and_loading_changes_nothing(trained):
    trained.model.save("model.safetensors")
    images = bars(7)[0]
    assert_close(
        cj.load("model.safetensors").probabilities(images), trained.model.probabilities(images), 0
    )
    assert [path.name for path in Path().iterdir()] == ["model.safetensors"]


def test_every_form_of_an_image_gives_the_same_answer(trained, monkeypatch):
    images, model = bars(4)[0], trained.model
    want = model.probabilities(images)
    for form in (
        images[..., None],
        images / 255,
        images * 1.0,
        images.reshape(4, -1),
        images[:, None],
    ):
        assert_close(model.probabilities(form), want)
    assert_close(model.probabilities(images[2]), want[2:3])
    assert_close(model.probabilities([Image.fromarray(i).convert("P") for i in images]), want)
    monkeypatch.setattr("cnnjax.inference.model.PORTION_BYTES", 150)
    assert_close(model.probabilities([Image.fromarray(image) for image in images]), want)
    assert model.predict([]) == []
    with pytest.raises(cj.CnnjaxError, match="has the shape"):
        model.predict(np.zeros((5, 101)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9], "is damaged"),
        (lambda content: b"", "is damaged"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "does not match its checksum"),
        (lambda content: content.replace(b"across", b"acrosz"), "does not match its checksum"),
        (lambda content: content.replace(b'version":"1"', b'version":"7"'), "format 7.*upgrade"),
        (lambda content: safetensors.numpy.save({"w": np.ones(2)}), "not a cnnjax checkpoint"),
    ],
)
def test_a_damaged_checkpoint_is_named(damage, message):
    Path("bad.safetensors").write_bytes(damage(FIXTURE.read_bytes()))
    with pytest.raises(cj.CnnjaxError, match=f"bad.safetensors .*{message}"):
        cj.load("bad.safetensors")


def test_an_ensemble_averages(trained):
    other, images = train(seed=1).model, bars(5)[0]
    mean = (trained.model.probabilities(images) + other.probabilities(images)) / 2
    assert_close(cj.Ensemble([trained.model, other]).probabilities(images), mean)
    with pytest.raises(cj.CnnjaxError, match="different classes"):
        cj.Ensemble([other, cj.load(FIXTURE)])


def test_evaluation_keeps_to_held_out_images_of_the_training_data(trained):
    own = cj.evaluate(trained.model, bars())
    assert (own.split, len(own.labels), own.accuracy) == ("test", 24, trained.test_accuracy)
    assert cj.evaluate(trained.model, bars(), "val").accuracy == trained.val_accuracy


def test_evaluation_scores_all_of_other_data_and_matches_classes_by_name(trained):
    images, labels = bars(1031, seed=5)
    images, labels = images[labels > 0], labels[labels > 0]
    result = cj.evaluate(trained.model, (images, labels))
    logits = cj.apply(trained.model.network, trained.model.params, trained.model.inputs(images))
    right = np.array(logits).argmax(1) == labels
    assert {name: (own["images"], own["accuracy"]) for name, own in result.per_class.items()} == {
        str(label): ((labels == label).sum(), right[labels == label].mean()) for label in (1, 2)
    }
    assert result.confusion.trace() == right.sum()
    with pytest.raises(cj.CnnjaxError, match="unknown class '7'"):
        cj.evaluate(trained.model, (images, labels + 6))
