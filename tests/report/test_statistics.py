import itertools

import numpy as np
import pytest
import scipy.stats

from cnnjax.report.findings import Findings
from cnnjax.report.statistics import Estimate, Scores, cell_means, effects, pareto_front
from cnnjax.tracking.records import Outcome, Result, name_of


def trial(score, outcome=Outcome.FINISHED, curve=(), **settings):
    settings = {key: str(value) for key, value in settings.items()}
    metrics = {"best_val_accuracy": score, "best_val_loss": 1, "parameters": 1, "multiply_adds": 1}
    history = [{"val_accuracy": value} for value in curve]
    return Result(
        name_of(settings), settings, outcome, "", metrics if outcome == "finished" else {}, history
    )


def test_an_interval_is_students():
    values = [0.91, 0.95, 0.94, 0.97]
    low, high = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert Estimate.of(values).margin == pytest.approx((high - low) / 2)
    assert Estimate.of([0.9]).margin is Estimate.of([0.9, 0.9]).margin is None


@pytest.mark.parametrize(("seeds", "lost"), [(2, 0), (3, 0), (5, 0), (4, 0.15)])
def test_95_percent_intervals_cover_95_percent(seeds, lost):
    """With noise that trials of a seed share, and trials that fail at random."""
    rng, covered = np.random.default_rng(seeds), []
    for _ in range(1200):
        shared = rng.normal(0, 0.004, (seeds, 2))
        results = [
            trial(
                0.9 + 0.02 * window + 0.01 * pool + shared[seed, pool] + rng.normal(0, 0.003),
                Outcome.FAILED if rng.random() < lost else Outcome.FINISHED,
                pool=pool,
                window=window,
                seed=seed,
            )
            for pool, window, seed in itertools.product(range(2), range(3), range(seeds))
        ]
        (effect,) = effects(Scores.of(results), "pool")
        if effect.difference.margin is not None:
            covered.append(abs(effect.difference.mean - 0.01) <= effect.difference.margin)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


def sentence(differences):
    results = [trial(0.9, pool="max", seed=seed) for seed in range(len(differences))]
    results += [trial(0.9 + gap, pool="l2", seed=seed) for seed, gap in enumerate(differences)]
    return Findings.of(results).sentences["pool"][0]


def test_sentences_say_how_sure_they_are():
    assert sentence([0.010, 0.011, 0.012]).startswith(
        "pool=l2 beats pool=max by 1.10 points (95% interval +0.85 to +1.35"
    )
    assert "pool=max is 0.10 points above pool=l2, which is within noise" in sentence(
        [0.01, -0.012, -0.001]
    )
    assert "with one seed this cannot be told from noise" in sentence([0.05])


def test_a_failed_trial_does_not_bias_an_effect_or_a_heat_map():
    results = [
        trial(0.5 + 0.4 * window + 0.01 * pool, pool=pool, window=window, stride=stride)
        for pool, window, stride in itertools.product(range(2), repeat=3)
    ]
    results[0] = trial(0, Outcome.DIVERGED, pool=0, window=0, stride=0)
    scores = Scores.of(results)
    assert effects(scores, "pool")[0].difference.mean == pytest.approx(0.01)
    np.testing.assert_allclose(cell_means(scores, "pool", "window"), [[0.5, 0.9], [0.51, 0.91]])


def test_dropped_trials_are_compared_where_all_still_ran():
    results = [
        trial(0.99, curve=[0.8, 0.99], pool="max"),
        trial(0, Outcome.DROPPED, [0.7], pool="avg"),
    ]
    findings = Findings.of(results)
    assert "pool=max is 10.00 points above pool=avg" in findings.sentences["pool"][0]
    assert [design.name for design in findings.designs] == ["pool=max"]


def test_the_pareto_front():
    assert pareto_front([5, 1, 3, 3, 9], [0.9, 0.5, 0.4, 0.7, 0.9]) == [1, 3, 0]


def test_a_design_does_not_win_on_its_one_lucky_seed():
    results = [trial(0.99, lr=1, seed=0), trial(0, Outcome.DIVERGED, lr=1, seed=1)]
    results += [trial(0.9 + 0.01 * seed, lr=0.1, seed=seed) for seed in range(2)]
    assert [row[1:3] for row in Findings.of(results).rows] == [("lr=0.1", "2"), ("lr=1", "1 of 2")]


def test_every_pool_is_compared_with_every_other():
    pools = ["none", "avg", "sum", "max", "l2"]
    found = effects(Scores.of([trial(0.9, pool=pool) for pool in pools]), "pool")
    assert [(e.baseline, e.level) for e in found] == list(itertools.combinations(pools, 2))


@pytest.mark.parametrize("count", [12, 100])
def test_the_best_of_many_levels_is_never_left_out(count):
    for best in range(1, count, 3):
        findings = Findings.of([trial(0.9 + 0.05 * (lr == best), lr=lr) for lr in range(count)])
        assert f"lr={best} is 5.00 points above lr=0" in repr(findings)
        assert len(findings.effects["lr"]) == min(count - 1, 12)
        assert ("only the highest and lowest" in repr(findings)) == (count == 100)
