"""From a folder of images to predictions, scores and a served model."""

import base64
import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import requests
from PIL import Image

import cnnjax as cj
from tests.helpers import Runs, bars, cnnjax, mlflow_process, unused_port

CLASSES = ["=across()", "down, 下", "none"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for number, (image, label) in enumerate(zip(*bars(450), strict=True)):
        path = folder / "my pictures" / ("test" if number < 60 else "train") / CLASSES[label]
        path.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize((20, 20), Image.Resampling.NEAREST).save(
            path / f"{number}.png"
        )
    settings = ["data.shape=[12,12,1]", "model.channels=[8]", "model.window=3", "train.epochs=6"]
    cnnjax("train", "-m", "data=folder", "data.path=my pictures", *settings, "seed=0,1", cwd=folder)
    return folder


@pytest.fixture
def best(project, monkeypatch):
    monkeypatch.chdir(project)
    key = lambda run: (run.data.metrics["best_val_accuracy"], -run.data.metrics["best_val_loss"])  # noqa: E731
    return max(Runs().trials, key=key)


def rows(result):
    assert result.returncode == 0, result.stderr
    return list(csv.DictReader(io.StringIO(result.stdout)))


def test_predictions_use_the_training_preprocessing_and_stay_text(best, shell):
    predicted = rows(shell("predict", "best", "my pictures/test"))
    assert list(predicted[0]) == ["path", "label", "probability"]
    assert {row["label"] for row in predicted} == {"'=across()", "down, 下", "none"}
    right = [Path(row["path"]).parent.name == row["label"].lstrip("'") for row in predicted]
    assert np.mean(right) == best.data.metrics["test_accuracy"] > 0.8


def test_several_runs_are_averaged(best, shell):
    ids, file = [run.info.run_id for run in Runs().trials], "my pictures/test/none/2.png"
    mean = np.mean([cj.load(run).probabilities(file) for run in ids], 0).max()
    for runs in ids, [",".join(ids)]:
        (row,) = rows(shell("predict", *runs, file))
        assert float(row["probability"]) == pytest.approx(mean, abs=1e-6)


def test_a_checkpoint_alone_is_enough(best, shell, tmp_path, monkeypatch):
    (want,) = rows(shell("predict", best.info.run_id, "my pictures/test/none/2.png"))
    Runs().client.download_artifacts(best.info.run_id, "model.safetensors", str(tmp_path))
    shutil.copy("my pictures/test/none/2.png", tmp_path / "@a.png")
    monkeypatch.chdir(tmp_path)
    assert rows(shell("predict", "model.safetensors", "@a.png")) == [want | {"path": "./@a.png"}]
    assert not Path("mlflow.db").exists()


def test_evaluate_on_the_runs_data_and_on_other_data(best, shell):
    own = json.loads(shell("evaluate", "best", "--json").stdout)
    assert own["accuracy"] == best.data.metrics["test_accuracy"]
    assert {name: scores["images"] for name, scores in own["classes"].items()} == dict.fromkeys(
        CLASSES, 20
    )
    other = shell("evaluate", "best", "data=folder", "data.path=my pictures/test").stdout
    assert f"accuracy {own['accuracy']:.4f} on 60 images (all)" in other


def test_an_unknown_run(best, shell):
    assert "is not a file, `best`, or a run" in shell("evaluate", "0" * 32).stderr


def test_python_scores_a_run_on_its_own_data_without_decoding_it_again(best, own_cache):
    assert cj.evaluate("best").accuracy == best.data.metrics["test_accuracy"]
    run = cj.train("folder", path="my pictures", epochs=1, enabled=False)
    with pytest.raises(cj.CnnjaxError, match="name the data"):
        cj.evaluate(run)
    entries = set((own_cache / "data").iterdir())
    assert cj.evaluate(run, "folder", path="my pictures/test/..").accuracy == run.test_accuracy
    assert set((own_cache / "data").iterdir()) == entries


def test_a_checkpoint_is_not_scored_on_digits_that_it_never_saw(best, shell, tmp_path):
    file = tmp_path / "new folder" / "a.safetensors"
    assert shell("export", "best", "--out", file).returncode == 0
    assert "name the data" in shell("evaluate", file).stderr
    named = ["data=folder", "data.path=my pictures"]
    assert f"{best.data.metrics['test_accuracy']:.4f}" in shell("evaluate", file, *named).stdout

    report = ["report", "--run", file, "--out", tmp_path / "a.html"]
    assert "need the training data" in shell(*report).stdout
    assert shell(*report, "--image", "3").returncode == 1
    assert shell(*report, "--image", "3", *named).returncode == 0
    assert "Confusion matrix" in (tmp_path / "a.html").read_text()


def test_an_images_answer_does_not_depend_on_its_neighbours(best):
    model, (image,) = cj.load("best"), bars(1, size=12)[0]
    with pytest.raises(cj.CnnjaxError, match="image 0 runs from 0 to 1 and others to 255"):
        model.probabilities(np.stack([image / 255, image]))


@pytest.mark.slow
def test_an_exported_model_is_really_served(best, shell, tmp_path):
    out, model = tmp_path / "exported", cj.load("best")
    assert shell("export", "best", "--out", out).returncode == 0
    assert "already exists" in shell("export", "best", "--out", out).stderr
    assert not list(out.rglob("*.pkl"))
    files = sorted(Path("my pictures/test/none").absolute().iterdir())[:3]
    assert cj.load(out).predict(files) == model.predict(files)
    images, larger = bars(4, size=12)[0][..., None], bars(2, size=30)[0]
    black_and_white = images[:1] % 2
    sent_and_meant = [
        (images.tolist(), images),
        ((images / 255).tolist(), images),
        (larger.tolist(), larger),
        (black_and_white.tolist(), 255 * black_and_white),
        ([base64.b64encode(file.read_bytes()).decode() for file in files], files),
    ]
    serve = ["models", "serve", "-m", str(out), "--env-manager", "local"]
    with mlflow_process(*serve, port=unused_port(), health="ping") as url:

        def ask(inputs):
            return requests.post(f"{url}/invocations", json={"inputs": inputs}, timeout=60)

        for sent, meant in sent_and_meant:
            answers = ask(sent).json()["predictions"]
            assert [answer["label"] for answer in answers] == model.predict(meant)
            got = [answer["probabilities"] for answer in answers]
            np.testing.assert_allclose(got, model.probabilities(meant), atol=1e-5)
        assert "scale them to" in ask((images / 100 - 1).tolist()).json()["message"]
        assert ask([str(files[0])]).status_code == 400  # a path is never opened


def test_predict_gives_the_top_classes(best, shell):
    file = "my pictures/test/none/2.png"
    (row,) = rows(shell("predict", "best", file, "--top", "9"))
    shares = [float(row[f"probability{rank}"]) for rank in ("", "_2", "_3")]
    assert shares == pytest.approx(sorted(cj.load("best").probabilities(file)[0])[::-1], abs=1e-6)
    assert {row["label"], row["label_2"], row["label_3"]} == {"'=across()", *CLASSES[1:]}
    assert "at least 1" in shell("predict", "best", file, "--top", "0").stderr


def test_evaluate_writes_a_row_for_each_file(best, shell, tmp_path):
    assert shell("evaluate", "best", "--out", tmp_path / "scores.csv").returncode == 0
    scored = list(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))
    assert {Path(row["path"]) for row in scored} == set(Path("my pictures/test").rglob("*.png"))
    assert np.mean([int(row["correct"]) for row in scored]) == best.data.metrics["test_accuracy"]


@pytest.mark.parametrize("name", ["m.pt", "m.H5", "m.tflite", "m.zip"])
def test_export_under_another_formats_name_is_an_error(best, shell, tmp_path, name):
    result = shell("export", "best", "--out", tmp_path / name)
    assert (result.returncode, (tmp_path / name).exists()) == (1, False)
    assert "cannot export to" in result.stderr
