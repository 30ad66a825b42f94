"""A project's folder is whole wherever it lies, and `best` is that folder's own."""

import json
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import cnnjax as cj
from cnnjax.tracking import database
from cnnjax.tracking.database import Database
from cnnjax.tracking.location import Location
from cnnjax.tracking.store import Store
from cnnjax.training.loop import Group
from tests.helpers import TINY, TINY_OVERRIDES, Runs, assert_close, bars, save_bars, sweep

FORMAT_1 = Path(__file__).parents[1] / "inference" / "format1.safetensors"


@pytest.fixture(autouse=True)
def project(with_store, tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    shutil.move("mlflow.db", folder)
    monkeypatch.chdir(folder)
    save_bars()
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def zipped(old, new):
    shutil.unpack_archive(shutil.make_archive(new, "zip", old), new)
    shutil.rmtree(old)


@pytest.mark.parametrize("carry", [shutil.move, zipped])
def test_a_folder_that_moved_is_whole(project, carry, monkeypatch, shell):
    run = cj.train("npz", path="bars.npz", **TINY)
    params, scored = run.model.params, cj.evaluate("best").accuracy
    carry(project, new := project.with_name("à 100% #2"))
    monkeypatch.chdir(new)
    assert shell("summary").returncode == 0
    runs = Runs()  # MLflow by itself, as in its dashboard
    assert (runs.weights(runs.trials[0])["fc1.w"] == params["fc1"]["w"]).all()
    assert_close(cj.load("best").params, params, 0)
    assert cj.evaluate("best").accuracy == scored
    assert cj.train("npz", path="bars.npz", **TINY).reused
    assert not project.exists()


def stop_after(epochs, monkeypatch):
    run_steps = Group.run_steps

    def stopping(group, on_steps):
        if group.learners[0].epochs == epochs:
            raise KeyboardInterrupt
        return run_steps(group, on_steps)

    monkeypatch.setattr(Group, "run_steps", stopping)
    monkeypatch.setattr("cnnjax.sweep.tracked.WORTH_SAVING_SECONDS", 1e-9)


@pytest.mark.parametrize("fresh", [False, True])
def test_a_stopped_sweep_resumes_after_a_move_even_if_it_is_fresh(
    project, fresh, monkeypatch, caplog
):
    earlier = sweep({}, epochs=3, enabled=fresh)["one_conv"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(1, patch)
        sweep({}, epochs=3, fresh=fresh)
    monkeypatch.chdir(project.rename(project.with_name("moved")))
    with caplog.at_level("INFO", "cnnjax"):
        resumed = sweep({}, epochs=3, fresh=fresh)["one_conv"]
    assert "resuming after epoch 1" in caplog.text
    assert [e["val_loss"] for e in resumed.history] == [e["val_loss"] for e in earlier.history]
    assert Runs().statuses() == ["FINISHED"] * (1 + fresh)
    assert sweep({}, epochs=3, fresh=fresh)["one_conv"].reused is not fresh


@pytest.mark.parametrize("whole", [True, False])
def test_a_copy_never_touches_the_original(project, whole, monkeypatch):
    first = cj.train("npz", path="bars.npz", **TINY)
    before = contents(project)
    left_out = shutil.ignore_patterns() if whole else shutil.ignore_patterns("mlruns")
    monkeypatch.chdir(copy := shutil.copytree(project, project.with_name("copy"), ignore=left_out))
    assert Store(Location.of()).config(first.run_id)["data"]["path"] == str(copy / "bars.npz")
    runs = cj.run_sweep({"seed": [0, 1]}, "npz", path="bars.npz", **TINY)
    assert sorted(run.reused for run in runs) == [False, True]
    assert contents(project) == before
    assert len(list(Path("mlruns").rglob("model.safetensors"))) == 2


def write_as_0_3_0(folder):
    """Its experiment, tags and files, with nothing that came later."""
    client = Runs(folder=folder).client
    kind = {"mlflow.experimentKind": "custom_model_development"}
    experiment = client.create_experiment("cnnjax", (folder / "mlruns").as_uri(), kind)
    tags = {"cnnjax.sweep": "s", "cnnjax.started": "1"}
    parent = client.create_run(experiment, 1, tags, "seed").info.run_id
    ids = []
    for seed, accuracy in enumerate([0.5, 0.75]):
        tags = {"cnnjax.trial": f"k{seed}", "cnnjax.outcome": "finished"}
        tags |= {f"cnnjax.in.{parent}": json.dumps({"seed": str(seed)})}
        run = client.create_run(experiment, 2, tags | {"mlflow.parentRunId": parent}).info.run_id
        for name, value in ("best_val_accuracy", accuracy), ("best_val_loss", 1):
            client.log_metric(run, name, value)
        config = {"data": {"source": "npz", "path": str(folder / "bars.npz")}}
        client.log_text(run, yaml.safe_dump(config), "config.yaml")
        shutil.copy(FORMAT_1, folder / "mlruns" / run / "artifacts" / "model.safetensors")
        client.set_terminated(run)
        ids.append(run)
    return ids


@pytest.mark.parametrize("writable", [True, False])
def test_a_store_of_0_3_0_is_whole_after_two_moves(project, writable, monkeypatch):
    _, best = write_as_0_3_0(project)
    if not writable:
        monkeypatch.setattr(
            database, "_repoint", lambda *_: sqlite3.connect(":memory:").execute("no")
        )
    for name in "first", "second":
        monkeypatch.chdir(project := project.rename(project.with_name(name)))
        assert_close(cj.load("best").params, cj.load(FORMAT_1).params, 0)
        store = Store(Location.of())
        assert store.trained_run("best") == best
        assert store.config(best)["data"]["path"] == str(project / "bars.npz")
        assert [run.validation for run in store.members(store.sweep())] == [None, None]
        assert (name in Runs().client.get_run(best).info.artifact_uri) is writable


def test_files_that_the_user_keeps_elsewhere_stay_there(project, monkeypatch):
    client, disk = Runs().client, (project.parent / "disk" / "mlruns").as_uri()
    client.create_experiment("own", disk)
    run = sweep({}, **{"tracking.experiment": "own"})["one_conv"]
    monkeypatch.chdir(project.rename(project.with_name("moved")))
    assert cj.load("best").classes == ("0", "1", "2")
    assert Runs().client.get_run(run.run_id).info.artifact_uri.startswith(disk)


@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:-1])]
)
def test_a_run_is_reused_only_if_it_is_whole(harm):
    first = sweep({})["one_conv"]
    params = first.model.params
    harm(next(Path("mlruns").rglob("model.safetensors")))
    with pytest.raises(cj.CnnjaxError, match=r"has lost its file|is damaged"):
        cj.load("best")
    assert not sweep({})["one_conv"].reused
    assert_close(cj.load("best").params, params, 0)
    assert sweep({})["one_conv"].reused


def test_best_is_from_this_folders_latest_command(project, monkeypatch, shell):
    uri = f"tracking.uri={project / 'mlflow.db'}"

    def used(*arguments):
        return shell("evaluate", "best", *arguments).stderr

    ours = cj.train("npz", path="bars.npz", **TINY)
    for other in "colleague", "visitor":
        (project.parent / other).mkdir()
    monkeypatch.chdir("../colleague")
    theirs = cj.train("npz", path="../project/bars.npz", uri=uri[13:], seed=1, **TINY)
    shutil.copy(project / "mlflow.db", ".")
    assert f"give tracking.uri=sqlite:///{project}" in used()
    monkeypatch.chdir("../visitor")
    assert used(uri).count(theirs.run_id) == 1
    monkeypatch.chdir(project)
    assert used().count(ours.run_id) == 1
    assert cj.results()["run_id"].tolist() == [ours.run_id]
    for mistake, cause in ("model.window=99", "99×99 window"), ("modle=mlp", "unknown key"):
        assert shell("train", *TINY_OVERRIDES, mistake).returncode == 1
        assert "was refused" in used() and cause in used()
    assert shell("evaluate", ours.run_id).returncode == 0
    assert cj.train("npz", path="bars.npz", **TINY).reused
    assert ours.run_id in used()


def test_a_run_goes_by_the_start_of_its_id_or_by_its_name():
    runs = sweep({"pool": ["max", "l2"], "seed": [0]})
    for name, run in runs.items():
        for reference in name, run.run_id[:8]:
            assert_close(cj.load(reference).params, run.model.params, 0)
    with pytest.raises(cj.CnnjaxError, match="is not a file, `best`, or a run"):
        cj.load("pool=avg seed=0")


def test_the_tables_answer_as_mlflows_client_does():
    first, second = sweep({"seed": [0, 1]}).values()
    direct, client = Database(Location.of()), Store(Location.of())
    assert direct.experiments() == client.experiments()
    for run in first, second:
        assert direct.entry(run.run_id) == client.entry(run.run_id)
        assert direct.history(run.run_id) == client.history(run.run_id)
    assert direct.trials(direct.sweep()) == client.trials(client.sweep())
    client.client.delete_run(first.run_id)
    assert direct.trained_run("best") == client.trained_run("best") == second.run_id


def test_mlflow_answers_where_its_tables_are_not_as_expected(monkeypatch):
    run = sweep({})["one_conv"]
    monkeypatch.setattr(database, "RUNS", "SELECT gone FROM runs")
    assert sweep({})["one_conv"].reused
    assert_close(cj.load("best").params, run.model.params, 0)


def test_a_finished_sweep_typed_again_and_best_need_no_mlflow():
    cj.run_sweep({"seed": [0, 1]}, "npz", path="bars.npz", **TINY)
    code = f"""
import sys, cnnjax as cj
runs = cj.run_sweep({{"seed": [0, 1]}}, "npz", path="bars.npz", **{TINY})
cj.load("best")
assert all(run.reused for run in runs)
assert not {{"mlflow", "hydra", "cnnjax.statistics.analysis"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_each_validation_image_is_kept_in_a_store_and_in_memory():
    runs = [sweep({}, **own)["one_conv"] for own in ({"enabled": False}, {}, {})]
    store = Store(Location.of())
    for run in *runs, *store.members(store.sweep()):
        answers = run.validation
        accuracies = (answers.predictions == answers.labels).mean(1)
        assert accuracies.tolist() == [epoch["val_accuracy"] for epoch in runs[0].history]
    assert np.isin(runs[2].validation.labels, bars()[1]).all() and runs[2].reused
