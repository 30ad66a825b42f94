"""Several devices, several hosts, and Hydra's other launchers and sweepers."""

from pathlib import Path

import pytest
import yaml

import cnnjax as cj
from tests.helpers import (
    TINY_OVERRIDES,
    Runs,
    assert_close,
    cnnjax,
    finish,
    save_bars,
    start,
    tracking_server,
    unused_port,
)

pytestmark = pytest.mark.slow
TRAIN = ["train", *TINY_OVERRIDES, "train.epochs=2", "optimizer=sgd", "model.norm=true"]
SWEEP = [*TRAIN, "-m", "model.pool=max,avg"]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    save_bars(folder)
    cnnjax(*SWEEP, cwd=folder)
    runs = Runs(folder=folder)
    return {name: runs.weights(run) for name, run in runs.named.items()}


@pytest.fixture(autouse=True)
def data(in_empty_folder):
    save_bars()


def assert_one_sweep_like(reference, runs):
    assert [sweep.info.status for sweep in runs.sweeps] == ["FINISHED"]
    assert runs.statuses() == ["FINISHED"] * 2
    assert_close({name: runs.weights(run) for name, run in runs.named.items()}, reference, 1e-4)


def test_trials_spread_over_devices_and_each_over_its_share(reference):
    cnnjax(*SWEEP, "train.devices=4", env={"JAX_NUM_CPU_DEVICES": "8"})
    runs = Runs()
    used = sorted(run.data.tags["device.ids"] for run in runs.trials)
    assert used == ["cpu:0, cpu:1, cpu:2, cpu:3", "cpu:4, cpu:5, cpu:6, cpu:7"]
    assert_one_sweep_like(reference, runs)


def test_two_hosts_train_one_trial_and_only_the_first_logs(reference):
    Path("second").mkdir()
    save_bars("second")
    for expected in "train_loss", "reused run":
        hosts = [f"hosts.coordinator=127.0.0.1:{unused_port()}", "hosts.count=2"]
        processes = [
            start(*TRAIN, *hosts, f"hosts.index={n}", cwd=at)
            for n, at in enumerate([".", "second"])
        ]
        assert all(expected in finish(process) for process in processes)
    runs = Runs()
    (run,) = runs.trials
    assert_close(runs.weights(run), reference["pool=max"], 1e-4)
    assert not Path("second/mlflow.db").exists()


@pytest.mark.parametrize("launcher", ["basic", "joblib"])
def test_other_launchers(reference, launcher):
    cnnjax(*SWEEP, f"hydra/launcher={launcher}")
    assert_one_sweep_like(reference, Runs())


def test_with_another_launcher_a_report_shows_the_runs_of_the_last_command():
    shown = []
    for seed in 0, 1, 0:
        save_bars(seed=seed)
        cnnjax(*TRAIN, "-m", "model.window=3,99", "hydra/launcher=basic", status=1)
        frame = cj.results()
        assert frame["outcome"].tolist() == ["finished", "missing"]
        shown.append(frame["run_id"][0])
    assert shown[0] == shown[2] != shown[1]


def test_a_glob_is_swept_by_another_launcher():
    cnnjax(*TRAIN, "-m", "optimizer=glob(ada*)", "hydra/launcher=basic")
    assert sorted(Runs().named) == ["optimizer=adam", "optimizer=adamw"]


def test_a_search_goes_on_past_an_impossible_point_but_fails_if_it_has_no_other():
    search = [*TRAIN, "-m", "hydra/sweeper=optuna", "hydra.sweeper.direction=maximize"]
    search += ["hydra.sweeper.n_trials=6", "hydra.sweeper.sampler.seed=1", "hydra.sweep.dir=search"]
    assert "a 99×99 window does not fit" in cnnjax(*search, "model.window=choice(3,99)")
    best = yaml.safe_load(Path("search/optimization_results.yaml").read_text())["best_params"]
    assert best == {"model.window": 3}
    assert "error: " in cnnjax(*search, "model.window=choice(98,99)", status=1)


def test_submitit_logs_to_one_server(reference):
    with tracking_server(unused_port()) as uri:
        cnnjax(*SWEEP, "hydra/launcher=submitit_local", env={"MLFLOW_TRACKING_URI": uri})
        assert_one_sweep_like(reference, Runs(uri))


@pytest.mark.parametrize("launcher", ["cnnjax", "basic"])
def test_optuna_drives_the_search_by_validation_accuracy(launcher):
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.sampler.seed=1"]
    search.append("hydra.sweeper.storage=sqlite:///study.db")
    search.append(f"hydra/launcher={launcher}")
    cnnjax(
        *TRAIN, "-m", *search, "optimizer.lr=tag(log,interval(0.001,0.3))", "hydra.sweep.dir=search"
    )
    runs = Runs()
    assert (len(runs.sweeps), runs.statuses()) == (1, ["FINISHED"] * 4)
    best = yaml.safe_load(Path("search/optimization_results.yaml").read_text())["best_value"]
    assert Path("study.db").exists()
    assert best > min(run.data.metrics["best_val_accuracy"] for run in runs.trials)
    assert best == max(run.data.metrics["best_val_accuracy"] for run in runs.trials)
