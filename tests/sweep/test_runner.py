"""Sweeps from Python, into a real MLflow store."""

import dataclasses
import errno
from pathlib import Path

import jax
import pytest
import yaml

import cnnjax as cj
from cnnjax.config.presets import compose
from cnnjax.platforms import CPU, Platform
from cnnjax.sweep import placement, trials, workspace
from cnnjax.tracking.location import Location, redact
from cnnjax.training.loop import Group
from tests.helpers import TINY, Runs, assert_close, bars, save_bars, sweep

FUSING = dataclasses.replace(CPU, fuses_trials=True)


pytestmark = pytest.mark.usefixtures("with_store")


def test_each_trial_is_a_nested_run_with_all_its_records():
    results, runs = sweep({"pool": ["max", "l2"]}), Runs()
    (parent,) = runs.sweeps
    run, result = runs.named["pool=l2"], results["pool=l2"]
    assert (parent.info.status, runs.statuses()) == ("FINISHED", ["FINISHED"] * 2)
    assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert run.data.tags["version.jax"] == jax.__version__
    assert {"model.pool": "l2", "model": "one_conv", "seed": "0"}.items() <= run.data.params.items()
    assert run.data.metrics["parameters"] == 4 * 10 + 64 * 3 + 3
    assert run.data.metrics["test_accuracy"] == result.test_accuracy
    assert runs.curve(run) == [(n, epoch["val_loss"]) for n, epoch in enumerate(result.history, 1)]
    config = yaml.safe_load(
        Path(runs.client.download_artifacts(result.run_id, "config.yaml")).read_text()
    )
    assert config["train"]["epochs"] == 2
    assert (runs.weights(run)["fc1.w"] == result.model.params["fc1"]["w"]).all()
    assert_close(cj.load("best").params, next(iter(results.values())).model.params, 0)
    assert not list(Path(".cnnjax").rglob("*.safetensors"))


def test_widening_trains_only_the_new_trials_and_lists_them_all():
    first = sweep({"seed": [0, 1]})
    wider = sweep({"seed": [0, 1, 2, 2]})
    assert {name: run.reused for name, run in wider.items()} == {
        "seed=0": True,
        "seed=1": True,
        "seed=2": False,
    }
    assert wider["seed=1"].run_id == first["seed=1"].run_id
    runs = Runs()
    assert len(runs.trials) == len(cj.results()) == 3
    assert len(cj.results(runs.sweeps[-1].info.run_id)) == 2


def test_a_smaller_sweep_lists_a_run_without_taking_it_from_a_larger_one():
    first = sweep({"pool": ["max", "l2"]})
    assert sweep({})["one_conv"].run_id == first["pool=max"].run_id
    runs = Runs()
    assert sorted(runs.named) == ["pool=l2", "pool=max"]
    assert len({run.data.tags["mlflow.parentRunId"] for run in runs.trials}) == 1
    assert cj.results()["run_id"].tolist() == [first["pool=max"].run_id]
    sweep({"seed": [0, 1, 2]})
    assert sorted(Runs().named) == ["pool=l2", "seed=0", "seed=1", "seed=2"]
    runs.client.delete_run(Runs().named["seed=0"].data.tags["mlflow.parentRunId"])
    sweep({})
    assert "one_conv" in Runs().named


def test_a_run_is_reused_only_if_config_data_and_code_are_the_same(monkeypatch):
    def reused(data=None, **settings):
        return sweep({}, data, **settings)["one_conv"].reused

    images, labels = bars()
    images[5, 5, 5] += 1
    assert [reused(), reused(), reused(lr=0.001), reused((images, labels))] == [
        False,
        True,
        False,
        False,
    ]
    assert [reused(fresh=True), reused()] == [False, True]
    assert len(cj.results()) == 1
    runs = Runs()
    runs.client.delete_run(runs.trials[0].info.run_id)
    assert not reused()
    monkeypatch.setattr(trials, "code_hash", lambda: "changed")
    assert not reused()


def test_a_diverged_trial_is_failed_with_its_reason_and_never_ranked():
    results, runs = sweep({"lr": [1e12, 0.01]}, optimizer="sgd"), Runs()
    assert [run.outcome for run in results.values()] == ["finished", "diverged"]
    failed = runs.named["lr=1000000000000.0"]
    assert failed.info.status == "FAILED"
    assert "diverged in epoch 1" in failed.data.tags["cnnjax.reason"]
    assert "test_accuracy" not in failed.data.metrics
    with pytest.raises(cj.CnnjaxError, match="not a finished"):
        cj.load(failed.info.run_id)


def test_a_group_that_runs_out_of_memory_is_split(monkeypatch):
    alone = sweep({"seed": range(6)}, enabled=False)
    sizes, run_steps = [], Group.run_steps

    def cramped(group, on_steps):
        sizes.append(len(group.learners))
        if any(own.config.seed == 5 for own in group.learners) or (
            sizes[-1] > 2 and group.learners[0].epochs
        ):
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return run_steps(group, on_steps)

    monkeypatch.setattr(Platform, "current", lambda: FUSING)
    monkeypatch.setattr(Group, "run_steps", cramped)
    fused = sweep({"seed": range(6)})
    assert max(sizes) == 3
    assert "out of memory" in fused.pop("seed=5").reason
    for name, run in fused.items():
        assert_close(run.model.params, alone[name].model.params, 1e-4)


def test_names_leave_out_rounding_noise():
    assert list(sweep({"lr": [0.003 * 3]}, enabled=False)) == ["lr=0.009"]


def test_groups_are_sized_to_memory(monkeypatch):
    monkeypatch.setattr(Platform, "current", lambda: FUSING)
    settings = {"data": {"source": "arrays"}} | TINY
    checked = trials.check(
        [trials.Request(compose(settings | {"seed": n}), {}) for n in range(40)], Path(), bars()
    )
    assert [len(job.trials) for job in placement.plan_jobs(checked)] == [20, 20]
    monkeypatch.setattr(placement, "memory_bytes", lambda: 4 * 7 * checked[0].memory)
    assert [len(job.trials) for job in placement.plan_jobs(checked)] == [7] * 5 + [5]


def test_halving_drops_the_worst_and_changes_nothing_for_the_rest():
    grid = {"lr": [0.0, 1e-4, 0.01, 0.03]}
    halved = sweep(grid, epochs=4, after=[1, 2])
    assert sorted(len(run.history) for run in halved.values()) == [1, 1, 2, 4]
    assert halved["lr=0.0"].outcome == "dropped"
    assert Runs().statuses() == ["FINISHED", "KILLED", "KILLED", "KILLED"]
    again = sweep(grid, epochs=4, after=[1, 2])
    assert {n: r.outcome for n, r in again.items()} == {n: r.outcome for n, r in halved.items()}
    # Without halving, the dropped trials carry on in their own runs.
    full, undisturbed, runs = sweep(grid, epochs=4), sweep(grid, epochs=4, enabled=False), Runs()
    assert runs.statuses() == ["FINISHED"] * 4
    for name, run in full.items():
        assert_close(run.model.params, undisturbed[name].model.params, 0)
        assert [step for step, _ in runs.curve(runs.named[name])] == [1, 2, 3, 4]


def test_a_disk_that_is_full_for_a_while_loses_nothing(monkeypatch):
    refusals, write = iter(range(3)), workspace.write_atomically

    def full_at_first(path, content):
        if next(refusals, None) is not None:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    monkeypatch.setattr(workspace, "write_atomically", full_at_first)
    assert sweep({})["one_conv"].outcome == "finished"
    assert next(refusals, None) is None


def test_a_deleted_experiment_gets_a_message():
    client = Runs().client
    client.delete_experiment(client.create_experiment("cnnjax"))
    with pytest.raises(cj.CnnjaxError, match="'cnnjax' was deleted"):
        sweep({})


@pytest.mark.parametrize(
    "uri",
    [
        "https://me:s3cret@host/path",
        "postgresql://me:s3c/r@et@host/db",
        "mssql://host/db?uid=me&pwd=s3cret",
        "https://s3cret@host",
    ],
)
def test_passwords_are_redacted(uri):
    assert "s3c" not in redact(f"cannot reach {uri} today") + str(Location.of(uri)) + repr(
        Location.of(uri)
    )
    assert "host" in redact(uri)


def test_a_folder_with_an_awkward_name(monkeypatch):
    folder = Path("my runs 100% #1?é").absolute()
    folder.mkdir()
    monkeypatch.chdir(folder)
    result = sweep({})["one_conv"]
    assert (folder / "mlflow.db").is_file()
    assert_close(cj.load("best").params, result.model.params, 0)


def test_data_that_moves_is_followed(shell):
    save_bars()
    cj.train("npz", path="bars.npz", **TINY)
    Path("bars.npz").rename("moved.npz")
    assert cj.train("npz", path="moved.npz", **TINY).reused
    assert "on 24 images (test)" in shell("evaluate", "best").stdout


@pytest.mark.parametrize(
    ("seeds", "epochs", "replicas"),
    [(1, 1, 2), (2, 9999, 1), (3, 9999, 2), (3, 1, 1), (9, 9999, 1)],
)
def test_long_trials_share_cores_where_one_would_otherwise_stand_idle(seeds, epochs, replicas):
    settings = {"model": "two_conv", "epochs": epochs}
    requests = [trials.Request(compose(settings | {"seed": seed}), {}) for seed in range(seeds)]
    jobs = placement.plan_jobs(trials.check(requests, Path.cwd()))
    assert [job.replicas for job in jobs] == [replicas] * seeds


def test_trials_that_cannot_share_cores_keep_one_each():
    settings = [{"model": "two_conv", "epochs": 9999, "batch_size": size} for size in (4, 8, 32)]
    checked = trials.check([trials.Request(compose(own), {}) for own in settings], Path.cwd())
    assert [job.replicas for job in placement.plan_jobs(checked)] == [1, 1, 1]
