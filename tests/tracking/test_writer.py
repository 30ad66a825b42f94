"""What MLflow is told, and what happens when it is shared, silent or particular."""

import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import cnnjax as cj
from cnnjax.tracking import store
from cnnjax.tracking.location import Location
from cnnjax.tracking.writer import Writer
from tests.helpers import (
    TINY_OVERRIDES,
    Runs,
    answers,
    finish,
    save_bars,
    start,
    sweep,
    tracking_server,
    unused_port,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("with_store")


def test_deleting_the_work_folder_loses_no_finished_trial(monkeypatch):
    apply = Writer.apply

    def after_deleting(writer, update):
        if update.result.outcome == "finished":
            shutil.rmtree(".cnnjax", ignore_errors=True)
        return apply(writer, update)

    monkeypatch.setattr(Writer, "apply", after_deleting)
    results, runs = sweep({"seed": range(5)}, retry_seconds=1), Runs()
    assert runs.statuses() == ["FINISHED"] * 5
    assert all(run.model.classes == ("0", "1", "2") for run in results.values())


def test_a_server_that_never_answers_is_given_only_the_time_allowed():
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(1) as thread:
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}"
        outcome = thread.submit(sweep, {}, uri=uri, retry_seconds=1)
        try:
            assert "it does not answer" in str(outcome.exception(timeout=40))
        finally:
            silent.close()


def test_mlflows_own_variable_names_the_experiment(monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "from the shell")
    sweep({})
    sweep({}, **{"tracking.experiment": "typed"})
    names = {experiment.name for experiment in Runs().client.search_experiments()}
    assert names == {"Default", "from the shell", "typed"}


def test_names_and_keys_are_made_to_fit():
    stack = [{"type": "conv", "filters": 2, "name": "c(1)"}, {"type": "dense"}]
    model = {"stack": stack, "layers": {"c(1)": {"filters": 5}}}
    grid, name = {"seed": {"s" * 300: 0}}, "n" * 300
    (run,) = sweep(grid, model=model, channels=None, **{"tracking.name": name}).values()
    runs = Runs()
    assert [len(run.info.run_name) for run in runs.all] == [250, 250]
    assert runs.trials[0].data.params["model.layers.c_28_1_29_.filters"] == "5"
    assert cj.results(name)["run_id"].tolist() == [run.run_id]


def test_databricks_is_asked_nothing_without_a_path_for_the_experiment(monkeypatch):
    monkeypatch.delattr(store, "MlflowClient")
    with pytest.raises(cj.CnnjaxError, match=r"tracking\.experiment=/Users/YOU/cnnjax"):
        sweep({}, uri="databricks")


@pytest.mark.slow
def test_no_open_file_is_renamed_as_windows_forbids(monkeypatch):
    replace = Path.replace

    def as_on_windows(path, target):
        assert str(path.resolve()) not in [file.path for file in psutil.Process().open_files()]
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    assert list(store.Store(Location.of("new.db")).experiments()) == ["Default"]


@pytest.mark.slow
def test_two_folders_never_write_one_run_on_a_server():
    """The second is a copy of the first, so it even has the same record of its own work."""
    Path("first").mkdir()
    save_bars("first", count=3000)
    with tracking_server(unused_port()) as uri:
        command = ["train", *TINY_OVERRIDES, f"tracking.uri={uri}"]
        finish(start(*command, "train.epochs=1", cwd="first"))
        shutil.copytree("first", "second")
        both = [start(*command, "train.epochs=60", cwd=at) for at in ("first", "second")]
        outputs, runs = [finish(process) for process in both], Runs(uri)
        trained = sum("train_loss" in output for output in outputs)
        assert runs.statuses() == ["FINISHED"] * (1 + trained)
        assert sorted(len(runs.curve(run)) for run in runs.trials) == [1] + [60] * trained
        assert "reused run" in finish(start(*command, "train.epochs=1", cwd="second"))


@pytest.mark.slow
def test_nothing_outlives_a_dashboard_that_is_killed():
    sweep({})
    process = start("ui", "--port", port := unused_port())
    try:
        wait_until(lambda: answers(f"http://127.0.0.1:{port}/health"))
        family = psutil.Process(process.pid).children(recursive=True)
    finally:
        process.kill()
    process.wait()
    time.sleep(2)
    left = [own for own in family if own.is_running() and own.status() != psutil.STATUS_ZOMBIE]
    for own in left:
        own.kill()
    assert family and not left
    assert not answers(f"http://127.0.0.1:{port}/health")
