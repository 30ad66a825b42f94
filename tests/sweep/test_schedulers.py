"""A scheduler that makes up trials as it goes, and the metric that ranks them."""

import pytest
from jaxlib import xla_client

import cnnjax as cj
from cnnjax.api.training import checked_sweep, run_of
from cnnjax.sweep import cores
from cnnjax.sweep.schedulers import Round, Scheduler
from cnnjax.tracking.records import Conclusion, Outcome, Result, ranked
from tests.helpers import TINY, Runs, assert_close, bars, sweep

pytestmark = pytest.mark.usefixtures("with_store")


class RateThenRefit(Scheduler):
    identity = "rate, then refit"

    def __init__(self, design):
        self.rounds = [Round([design.but({"optimizer.lr": r}, {"lr": str(r)}) for r in (0, 0.03)])]
        self.final = None

    def ask(self):
        return self.rounds.pop() if self.rounds else None

    def tell(self, results):
        if not self.final:
            best = max(results, key=lambda request: results[request].val_accuracy)
            self.final = best.but({"data.refit": True}, best.settings | {"stage": "final"})
            self.rounds.append(Round([self.final]))

    def conclude(self, results):
        answer = {"answer.txt": str(results[self.final].run_id).encode()}
        return Conclusion(self.final.settings, "0.03 wins", files=answer)


def test_a_scheduler_makes_up_trials_under_one_sweep_and_they_are_reused():
    for again in False, True:
        own = checked_sweep({}, bars(), TINY)
        own.run(scheduler := RateThenRefit(own.requests[0]))
        final, runs = run_of(own, scheduler.final), Runs()
        assert (final.name, final.reused, final.val_accuracy) == (
            "lr=0.03 stage=final",
            again,
            None,
        )
        (parent,) = runs.sweeps
        assert (parent.info.status, runs.statuses()) == ("FINISHED", ["FINISHED"] * 3)
    assert parent.data.tags["mlflow.note.content"] == "0.03 wins"
    with open(runs.client.download_artifacts(parent.info.run_id, "answer.txt")) as answer:  # noqa: PTH123
        assert answer.read() == final.run_id
    assert_close(cj.load("best").params, final.model.params, 0)
    assert own.results()[0].outcome == "missing"


@pytest.mark.parametrize(("metric", "first"), [("accuracy", "a"), ("balanced_accuracy", "b")])
def test_the_metric_chooses_the_best(metric, first):
    def result(name, plain, balanced):
        metrics = {"best_val_accuracy": plain, "best_val_balanced_accuracy": balanced}
        return Result(name, {}, Outcome.FINISHED, "", metrics | {"best_val_loss": 1}, metric=metric)

    assert ranked([result("b", 0.8, 0.7), result("a", 0.9, 0.5)])[0].name == first


@pytest.mark.parametrize(
    ("metric", "winner"), [("accuracy", "none"), ("balanced_accuracy", "balanced")]
)
def test_the_metric_reaches_halving_and_best(metric, winner):
    """With a faint signal, weighting the classes costs accuracy and buys balanced accuracy."""
    images, labels = bars(6000)
    labels = (labels == 0) & (images[:, 0, 0] < 50)
    images[:, 0, 0] = 0
    grid, settings = {"class_weights": ["none", "balanced"]}, {"metric": metric, "lr": 0.01}
    runs = sweep(grid, (images, labels.astype(int)), after=[1], **settings)
    assert [name for name, run in runs.items() if run.metrics] == [f"class_weights={winner}"]
    runs = sweep(grid, (images, labels.astype(int)), **settings)
    assert ranked(list(runs.values()))[0].name == f"class_weights={winner}"
    # Without weights it gives one answer, which no metric makes `best`.
    assert_close(cj.load("best").params, runs["class_weights=balanced"].model.params, 0)


def test_trials_use_jaxs_own_devices_where_jaxlib_makes_no_others(monkeypatch):
    if len(cores.own_cores()) > 1:
        assert cores.device_on(cores.own_cores()[0]).platform == "cpu"
    monkeypatch.setattr(xla_client, "make_cpu_client", lambda: None)
    cores.device_on.cache_clear()
    try:
        assert all(run.metrics for run in sweep({"seed": [0, 1]}).values())
    finally:
        cores.device_on.cache_clear()
    assert {run.data.tags["device.ids"] for run in Runs().trials} <= {"cpu:0", "cpu:1"}
