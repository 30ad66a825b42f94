from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import cnnjax as cj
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


def test_numbered_classes_count_through_a_models_names_and_say_so(caplog):
    images, labels = bars()
    named = train((images, np.array(["across", "down", "none"])[labels])).model
    assert cj.evaluate(named, (images, labels), "all").labels.tolist() == labels.tolist()
    assert "taking 0 as across, 1 as down, 2 as none" in caplog.text
