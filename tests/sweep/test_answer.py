"""One winner for the terminal, `best`, Python, the report and the sweep's own run."""

import io
import re

import pytest
from tqdm import tqdm

import cnnjax as cj
from cnnjax.statistics import analysis
from cnnjax.sweep import runner, worker
from cnnjax.tracking.database import Database
from cnnjax.tracking.location import Location
from cnnjax.training.loop import Group
from tests.helpers import TINY, TINY_OVERRIDES, Runs, bars, save_bars

pytestmark = pytest.mark.usefixtures("with_store")
RATES, SETTINGS = {"lr": [0.003, 0.03]}, TINY | {"epochs": 8}


@pytest.fixture
def luck(monkeypatch):
    """The analysis recommends the design that does not have the highest run."""
    recommend = analysis.recommend

    def slower(grid, ranking, *rest):
        return recommend(grid, [own for own in ranking if own.name == "lr=0.003"], *rest)

    monkeypatch.setattr(analysis, "recommend", slower)
    monkeypatch.setattr("cnnjax.statistics.grid.AT_CHANCE", -99)


def best():
    return Database(Location.of()).trained_run("best")


def test_python_and_the_store_agree_with_the_report(luck):
    for again in False, True:
        first, second = cj.run_sweep(RATES, bars(), **SETTINGS)
        assert (first.name, first.run_id, first.reused) == ("lr=0.003", best(), again)
        assert first.val_accuracy < second.val_accuracy
    assert cj.results().query("best")["run_id"].tolist() == [best()]
    (sweep,) = Runs().sweeps
    assert sweep.data.tags["cnnjax.best"] == "lr=0.003"
    assert f"Its best run is lr=0.003 ({best()[:8]})" in sweep.data.tags["mlflow.note.content"]
    assert cj.run_sweep(RATES, bars(), **SETTINGS, enabled=False)[0].name == "lr=0.003"
    assert len(cj.results(sweep.info.run_id[:4])) == 2
    with pytest.raises(cj.CnnjaxError, match="unknown sweep"):
        cj.results(sweep.info.run_id[:3])


def test_a_report_names_the_winner_of_a_sweep_that_ended_without_one(luck, monkeypatch):
    monkeypatch.setattr(runner, "MOST_CONCLUDED", 1)
    highest, recommended = cj.run_sweep(RATES, bars(), **SETTINGS)
    assert best() == highest.run_id
    assert cj.write_report("a.md").findings.recommended.run_id == best() == recommended.run_id


def test_the_terminal_closes_with_the_answer_and_reads_it_back_the_next_time(
    luck, shell, monkeypatch
):
    save_bars()
    command = ["train", "-m", *TINY_OVERRIDES, "train.epochs=8", "optimizer.lr=0.003,0.03"]
    answer = re.search("(?s)val %.*(Recommended: lr=0.003.*)", shell(*command).stdout)[1]
    assert "cnnjax predict best" in answer
    monkeypatch.delattr(analysis, "recommend")
    assert shell(*command).stdout.endswith(answer)


def test_a_sweep_that_comes_job_by_job_has_the_same_winner(luck, shell):
    save_bars()
    jobs = ["hydra/launcher=basic", "train.epochs=8", "optimizer.lr=0.003,0.03"]
    assert shell("train", "-m", *TINY_OVERRIDES, *jobs).returncode == 0
    assert best() == Runs().named["lr=0.003"].info.run_id


@pytest.mark.parametrize("seconds", [0, 99])
def test_only_a_long_epoch_shows_a_running_loss(monkeypatch, seconds):
    screen = io.StringIO()
    monkeypatch.setattr(runner, "training_bar", lambda: tqdm(total=0, file=screen))
    monkeypatch.setattr(worker, "LOOK_SECONDS", seconds)
    monkeypatch.setattr(Group, "_steps_per_call", lambda group: 1)
    cj.run_sweep({"seed": [0]}, bars(), **TINY, enabled=False)
    assert bool(re.search(r"loss [\d.]+ \(seed=0\)", screen.getvalue())) == (not seconds)
