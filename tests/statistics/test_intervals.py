import itertools

import numpy as np
import pytest
import scipy.stats

from cnnjax.statistics.estimate import Estimate, holm
from cnnjax.statistics.findings import Findings
from cnnjax.statistics.stopping import need
from experiments.coverage import real_data
from experiments.coverage.simulation import WORLDS, World, simulate
from tests.helpers import bars
from tests.statistics.trials import answered, repeats, trial


def difference(results):
    ((effect,),) = Findings.of(results).effects.values()
    return effect.difference


def pair(first, second, seeds=3, **images):
    """Two designs whose every seed gives the same answers."""
    designs = enumerate([first, second])
    return [answered(own, **images, pool=at, seed=s) for at, own in designs for s in range(seeds)]


def test_without_results_by_image_the_interval_is_students_and_says_so():
    gaps = [0.01, 0.05, 0.04, 0.07]
    low, high = scipy.stats.ttest_1samp(gaps, 0).confidence_interval()
    results = [
        trial(0.9 + on * gap, pool=on, seed=s) for on in (0, 1) for s, gap in enumerate(gaps)
    ]
    assert difference(results).margin == pytest.approx((high - low) / 2)
    assert Estimate.of(gaps).margin == pytest.approx((high - low) / 2)
    assert "leave out the choice of images" in repr(Findings.of(results))


def test_seeds_that_agree_leave_the_paired_error_of_the_images():
    first, second = np.random.default_rng(0).random((2, 500)) < 0.8
    found = difference(pair(first, second, seeds=30))
    paired = scipy.stats.ttest_rel(second.astype(int), first.astype(int))
    low, high = paired.confidence_interval()
    assert found.mean == pytest.approx((low + high) / 2)
    assert found.margin == pytest.approx((high - low) / 2, rel=0.02)
    assert found.p_value == pytest.approx(paired.pvalue, abs=0.01)


def test_copies_of_an_image_count_as_one():
    answers = np.random.default_rng(0).random((2, 200)) < 0.8
    copied = pair(*np.repeat(answers, 5, 1), groups=np.arange(1000) // 5)
    assert difference(copied).margin == pytest.approx(difference(pair(*answers)).margin, rel=0.02)


def test_designs_that_never_disagree_may_still_differ():
    right = np.arange(100) > 5
    assert 0.02 < difference(pair(right, right)).margin < 0.04  # the rule of three


def test_balanced_accuracy_weighs_each_class_alike():
    labels, numbers = (np.arange(400) < 40).astype(int), np.arange(400)
    results = pair(numbers >= 20, numbers >= 10, labels=labels, metric="balanced_accuracy")
    assert difference(results).mean == pytest.approx(10 / 40 / 2)


def test_holm():
    assert holm([0.03, 0.012, 0.5, 0.016]) == [False, True, False, True]
    assert holm([0.026, 0.03]) == [False, False]
    assert holm([]) == []


@pytest.mark.parametrize("count", [3, 10])
@pytest.mark.parametrize("world", ["like Fashion-MNIST", "seeds dominate", "one split"])
def test_intervals_cover_and_false_claims_are_rare(world, count):
    """A short run of `python -m experiments.coverage.simulation`, with room for its noise."""
    tally = simulate(WORLDS[world], count, 200 if count == 3 else 100)
    assert tally.coverage >= 0.92
    assert tally.claims <= 0.09


def test_true_differences_are_found():
    assert simulate(World(gain=0.01), 3, 40).claims > 0.7


def test_a_design_gains_nothing_from_noisy_epochs_or_from_many_rates():
    rng, tilts, flattered = np.random.default_rng(0), [], []
    for _ in range(60):
        results = [
            answered(rng.random((epochs, 200)) < 0.8, pool=pool, seed=seed, **{"optimizer.lr": lr})
            for pool, rates, epochs in ((0, 1, 1), (1, 4, 8))
            for lr, seed in itertools.product(range(rates), range(2))
        ]
        tilts.append(Findings.of(results).effects["pool"][0].difference.mean)
        flattered.append(max(result.val_accuracy for result in results[2:]) - 0.8)
    assert abs(np.mean(tilts)) < 0.01 < 0.04 < np.mean(flattered)


def test_last_epochs_are_averaged_only_once_every_design_has_settled():
    def last_epochs(curve):
        rights = [np.arange(1000) < 1000 * np.array(own)[:, None] for own in (curve, [0.9] * 8)]
        return Findings.of(pair(*rights)).analysis.grid.last_epochs

    assert last_epochs([0.6, 0.7, 0.8, 0.9, 0.9, 0.9, 0.9, 0.9]) == 4
    assert last_epochs([0.6, 0.7, 0.7, 0.7, 0.7, 0.7, 0.9, 0.9]) == 2


def test_a_run_that_passed_its_peak_counts_there_except_in_compare():
    rights = [np.arange(1000) % 100 < np.array(c)[:, None] for c in ([80] * 4, [70, 90, 80, 70])]
    for planned, gap in (False, 0.1), (True, -0.1):
        (effect,) = Findings.of(pair(*rights), planned).effects["pool"]
        assert effect.difference.mean == pytest.approx(gap)


def test_more_repeats_are_asked_for_only_where_they_help():
    noisy = [repeats(0.8, 6, noise=0.1, pool=pool) for pool in ("max", "avg")]
    estimate = difference(noisy[0] + noisy[1])
    assert need([estimate], 6, 0.9 * estimate.margin).repeats > 6
    assert need([estimate], 6, 3 * estimate.margin).repeats == 6
    stuck = difference(pair(*np.random.default_rng(0).random((2, 500)) < 0.8))
    wanted = need([stuck], 3, stuck.margin / 2)
    assert (wanted.repeats, wanted.images) == (3, pytest.approx(4))


@pytest.mark.slow
def test_the_study_on_real_images_still_runs(monkeypatch):
    monkeypatch.setattr(real_data, "IMAGES", 300)
    monkeypatch.setitem(real_data.SETTINGS, "epochs", 4)
    monkeypatch.setitem(real_data.SETTINGS, "lr", 0.01)
    printed = real_data.study(*bars(600, 16), draws=2, seed=0)
    assert printed.count(" of 8 ") == 2
