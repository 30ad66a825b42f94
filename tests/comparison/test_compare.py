import html
import json
import logging
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cnnjax as cj
from cnnjax.api.training import checked_sweep
from cnnjax.comparison.plan import Contender
from cnnjax.comparison.scheduler import Compare
from cnnjax.platforms import GPU
from cnnjax.sweep.placement import plan_jobs
from cnnjax.sweep.trials import check
from tests.helpers import TINY, TINY_OVERRIDES, Runs, bars, finish, save_bars, start

POOLS = {"pool": ["max", "avg"]}


def compare(grid=POOLS, data=None, **settings):
    fixed = {key: value for key, value in (TINY | {"epochs": 6}).items() if key not in grid}
    return cj.compare(grid, bars() if data is None else data, **fixed | settings)


def test_every_image_is_used_and_the_answer_is_the_same_everywhere(caplog):
    with caplog.at_level(logging.INFO, "cnnjax"):
        found = compare(lr=0.02)
    assert re.search(
        r"2 designs × 3 repeats on 3 folds = 6 trainings.*lr=0.02. About \d", caplog.text
    )
    held = np.concatenate(
        [r.validation.ids for r in found.results if r.settings["model.pool"] == "max"]
    )
    assert len(held) == len(set(held)) == 216
    (effect,) = found.effects["pool"]
    assert (effect.level, effect.baseline, effect.difference.count) == ("avg", "max", 3)
    assert all(result.test_accuracy is None for result in found.results)
    assert all(0 < design.shift_consistency <= 1 for design in found.designs)

    best = found.best
    assert best.settings["model.pool"] == found.recommended.settings["model.pool"]
    assert (best.metrics["best_epoch"], best.val_accuracy) == (6, None)
    assert len(best.model.record["train"]) == 216
    scored = cj.evaluate("best", data=bars())
    assert (len(scored.labels), scored.accuracy) == (24, best.test_accuracy)
    assert f"it scores {best.test_accuracy:.2%} on" in found.answer

    report = cj.write_report(data=bars())
    assert report.findings.as_dict() == found.as_dict()
    page, runs = html.unescape(Path("report.html").read_text()), Runs()
    (sweep,) = runs.sweeps
    for line in found.answer.splitlines():
        assert line in page
        assert line in sweep.data.tags["mlflow.note.content"]
    stored = Path(runs.client.download_artifacts(sweep.info.run_id, "answer.json")).read_text()
    assert json.loads(stored) == found.as_dict()
    assert cj.results()["test_accuracy"].count() == 1
    assert "test %" not in page

    again = compare(lr=0.02, trials=8)
    assert [result.reused for result in again.results] == [True] * 6 + [False] * 2


def test_a_supplied_validation_split_is_kept():
    data = {"train": bars(), "val": bars(60, seed=1), "test": bars(30, seed=2)}
    found = compare(data=data, lr=0.02, enabled=False)
    assert (
        {len(result.validation.ids) for result in found.results} == {60} == {found.analysis.images}
    )
    assert len(found.best.model.record["train"]) == 300


def test_each_design_gets_its_own_rate():
    """A sum over 4×4 is sixteen times the average, so it needs a lower rate."""
    settings = {
        "optimizer": "sgd",
        "pool_window": 4,
        "channels": [16],
        "epochs": 15,
        "enabled": False,
    }
    found = compare({"pool": ["sum", "avg"]}, **settings)
    rates = {d.settings["model.pool"]: float(d.settings["optimizer.lr"]) for d in found.designs}
    assert rates["sum"] < rates["avg"]
    assert all(design.val.mean > 0.8 for design in found.designs)
    given = compare({"pool": ["sum", "avg"], "lr": [1e-6, 0.02]}, **settings)
    assert {design.settings["optimizer.lr"] for design in given.designs} == {"0.02"}
    assert list(given.effects) == ["pool"]


@pytest.mark.parametrize(
    ("grid", "settings", "words"),
    [
        ({}, {}, "Each gets its own rate, from 6 or more short"),
        ({}, {"experiment": "textbook"}, "All use lr="),
        ({"lr": [0.01, 0.1]}, {}, "Each gets the best of 2 rates, from 4 short"),
        ({}, {"trials": 21, "folds": 5}, "2 designs × 10 repeats on 5 folds = 20 trainings"),
    ],
)
def test_the_plan_says_where_the_rates_come_from(grid, settings, words):
    sweep = checked_sweep(POOLS | grid, bars(), TINY | {"enabled": False} | settings)
    assert words in Compare(sweep).plan.describe()


def test_on_an_accelerator_each_folds_trials_share_a_program(monkeypatch):
    sweep = checked_sweep(POOLS, bars(), TINY | {"enabled": False, "lr": 0.01, "trials": 12})
    trials = check(Compare(sweep).ask().requests, Path.cwd(), bars(), GPU)
    monkeypatch.setattr("jax.device_count", lambda: 1)
    assert [len(job.trials) for job in plan_jobs(trials)] == [4, 4, 4]


def test_balanced_accuracy_decides_when_it_is_the_metric():
    images, labels = bars()
    found = compare(data=(images, labels == 0), lr=0.02, metric="balanced_accuracy", enabled=False)
    last = found.analysis.grid.last_epochs
    for design in found.designs:
        runs = [run for run in found.results if design.settings.items() <= run.settings.items()]
        scores = [epoch["val_balanced_accuracy"] for run in runs for epoch in run.history[-last:]]
        assert design.val.mean == pytest.approx(np.mean(scores))
    assert "balanced accuracy on validation" in found.answer


def test_with_no_stable_design_there_is_no_best():
    found = compare(optimizer="sgd", lr=1e6)
    assert found.best is found.recommended is None
    assert "diverged in 3 of 3 repeats" in found.answer
    with pytest.raises(cj.CnnjaxError, match="no finished trial"):
        cj.load("best")


def test_a_stopped_comparison_has_no_best_and_shows_no_test_score_until_it_resumes(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Contender, "final", lambda self: 1 / 0)
        compare(lr=0.02)
    with pytest.raises(cj.CnnjaxError, match="no finished trial"):
        cj.load("best")
    assert cj.results()["test_accuracy"].count() == 0
    found = compare(lr=0.02)
    assert all(result.reused for result in found.results)
    assert len(Runs().sweeps) == 1
    assert len(cj.load("best").record["train"]) == 216


@pytest.mark.parametrize(
    ("settings", "count", "reason"),
    [
        ({"margin": 90}, 3, "within ±90 points after 3 repeats"),
        ({"margin": 0.01}, 6, r"images are the limit.* about [\d,]+ more"),
        ({"margin": 0.01, "trials": 7}, 3, "limit of trainings.*compare.trials=12"),
    ],
)
def test_a_margin_decides_the_repeats(settings, count, reason):
    found = compare(lr=0.02, enabled=False, **settings)
    assert len(found.results) == 2 * count
    assert re.search(reason, found.answer)


@pytest.mark.parametrize(
    ("grid", "settings", "cause"),
    [
        (POOLS, {"trials": 1}, "too few for 2 designs"),
        (POOLS, {"margin": 0}, "compare.margin"),
        (POOLS, {"after": [1]}, "leave out halving"),
        (POOLS | {"split_seed": [0, 1]}, {}, "one split"),
    ],
)
def test_refusals(grid, settings, cause):
    with pytest.raises(cj.CnnjaxError, match=cause):
        compare(grid, **settings)


def test_the_command_prints_only_json_names_impossible_designs_and_resumes():
    save_bars()
    words = [*TINY_OVERRIDES, "model.window=3,99", "model.pool=max,avg", "optimizer.lr=0.02"]
    command = [sys.executable, "-m", "cnnjax", "compare", "--json", *words, "train.epochs=6"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    answer = json.loads(process.stdout)
    assert process.returncode == 1
    assert "Plan: 2 designs" in process.stderr
    assert "99×99 window" in process.stderr
    before = {run.info.run_id for run in Runs().all}
    assert answer["best"]["run_id"] in before
    assert answer["answer"] in finish(start("compare", *words, "train.epochs=6"), 1)
    assert {run.info.run_id for run in Runs().all} == before
