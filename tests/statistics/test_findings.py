import itertools
import json

import numpy as np
import pytest

from cnnjax.report.heat_maps import cell_means
from cnnjax.statistics.designs import pareto_front
from cnnjax.statistics.findings import Findings
from cnnjax.tracking.records import Outcome
from tests.statistics.trials import IMAGES, answered, repeats, trial

RATE = "optimizer.lr"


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


def test_beats_allows_for_the_number_of_comparisons():
    gaps = {"l2": [0.010, 0.014, 0.018], "avg": [0.03, -0.03, 0], "max": [0, 0, 0]}
    results = [trial(0.9 + g, pool=pool, seed=s) for pool in gaps for s, g in enumerate(gaps[pool])]
    assert "beats" in sentence(gaps["l2"])
    assert "among this many comparisons could be chance" in repr(Findings.of(results))
    assert "beats" not in repr(Findings.of(results))


def grid(accuracy, cost=lambda window, pool: 1):
    points = itertools.product((3, 7), ("max", "avg"))
    designs = [repeats(accuracy(*p), cost=cost(*p), window=p[0], pool=p[1]) for p in points]
    return Findings.of([result for design in designs for result in design])


def test_the_answer_names_the_winner_and_the_cheapest_that_keeps_up():
    findings = grid(
        lambda window, pool: 0.8 + 0.05 * (pool == "max") + 0.002 * (window == 7),
        lambda window, pool: window * (10 if pool == "max" else 5),
    )
    assert findings.verdicts[0].startswith("window: no difference larger than 0.")
    assert findings.verdicts[1].startswith("pool: max wins; it beats avg by ")
    assert findings.recommended.name == "window=7 pool=max"
    assert findings.cheapest.name == "window=3 pool=max"
    assert "with 43% of the multiply-adds" in findings.answer
    assert repr(findings).endswith(findings.answer)
    assert json.loads(json.dumps(findings.as_dict()))["cheapest"]["settings"]["window"] == "3"


def test_an_interaction_that_reverses_an_effect_is_named():
    findings = grid(lambda window, pool: 0.8 + 0.05 * ((pool == "max") == (window == 3)))
    line = next(line for line in findings.verdicts if line.startswith("pool depends on window"))
    assert "with window=3, max beats avg" in line
    assert "with window=7, avg beats max" in line
    assert not grid(
        lambda window, pool: 0.8 + 0.05 * (pool == "max") * (window == 3)
    ).analysis.reversals


def test_swept_rates_compare_designs_at_each_ones_best():
    scores = {("sum", 1): 0.87, ("sum", 9): 0.5, ("avg", 1): 0.7, ("avg", 9): 0.9}
    designs = [repeats(score, pool=pool, **{RATE: lr}) for (pool, lr), score in scores.items()]
    findings = Findings.of([result for design in designs for result in design])
    assert findings.effects["pool"][0].difference.mean == pytest.approx(0.03, abs=0.01)
    assert [design.name for design in findings.designs] == ["pool=avg lr=9", "pool=sum lr=1"]


@pytest.mark.parametrize("how", ["diverged", "stayed at chance"])
def test_an_unstable_design_is_counted_left_out_and_never_recommended(how):
    lucky = repeats(0.99, pool="sum")
    guesses = np.random.default_rng(0).random(IMAGES) < 0.5
    lucky[0] = answered(guesses, pool="sum", seed=0)
    if how == "diverged":
        lucky[0] = trial(0, Outcome.DIVERGED, pool="sum", seed=0)
    findings = Findings.of([*lucky, *repeats(0.8, pool="max"), *repeats(0.7, pool="avg")])
    assert f"Unstable: pool=sum {how} in 1 of 3 repeats." in findings.answer
    assert findings.recommended.name == "pool=max"
    assert [effect.in_order() for effect in findings.effects["pool"]] == [("max", "avg")]
    assert findings.rows[-1][1:4] == ("pool=sum", "2 of 3", "unstable")


def test_imbalance_shows_beside_the_result_and_one_answer_is_called_that():
    labels = (np.arange(400) < 20).astype(int)
    constant = [answered(labels == 0, labels, pool="avg", seed=seed) for seed in range(2)]
    findings = Findings.of(constant)
    assert "pool=avg gave one answer for every image in 2 of 2 repeats" in findings.answer
    assert "The commonest class alone gives 95.0%" in findings.answer
    assert findings.recommended is None
    learned = [answered(np.arange(400) >= 4, labels, pool="max", seed=seed) for seed in range(2)]
    findings = Findings.of(constant + learned)
    assert "(balanced 90.0%; the commonest class alone gives 95.0%)" in findings.headline
    assert [row[findings.table.headers.index("balanced %")] for row in findings.rows] == [
        "90.0",
        "50.0",
    ]


def test_the_split_seed_is_a_repeat_and_no_factor():
    results = [
        trial(0.9 + 0.01 * pool * (1 + split), pool=pool, **{"data.split_seed": split})
        for pool, split in itertools.product(range(2), range(3))
    ]
    findings = Findings.of(results)
    assert list(findings.effects) == ["pool"]
    assert findings.effects["pool"][0].difference.count == 3
    assert [design.name for design in findings.designs] == ["pool=1", "pool=0"]


def test_a_failed_trial_does_not_bias_an_effect_or_a_heat_map():
    results = [
        trial(0.5 + 0.4 * window + 0.01 * pool, pool=pool, window=window, stride=stride)
        for pool, window, stride in itertools.product(range(2), repeat=3)
    ]
    results[0] = trial(0, Outcome.FAILED, pool=0, window=0, stride=0)
    findings = Findings.of(results)
    assert findings.effects["pool"][0].difference.mean == pytest.approx(0.01)
    means, _ = cell_means(findings.analysis.grid, "pool", "window")
    np.testing.assert_allclose(means, [[0.5, 0.9], [0.51, 0.91]])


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


def test_every_pool_is_compared_with_every_other():
    pools = ["none", "avg", "sum", "max", "l2"]
    found = Findings.of([trial(0.9, pool=pool) for pool in pools]).effects["pool"]
    assert [(e.baseline, e.level) for e in found] == list(itertools.combinations(pools, 2))


@pytest.mark.parametrize("count", [12, 100])
def test_the_best_of_many_levels_is_never_left_out(count):
    for best in range(1, count, 9):
        findings = Findings.of([trial(0.9 + 0.05 * (lr == best), lr=lr) for lr in range(count)])
        assert f"lr={best} is 5.00 points above lr=0" in repr(findings)
        assert len(findings.effects["lr"]) == min(count - 1, 12)
        assert ("only the highest and lowest" in repr(findings)) == (count == 100)


def test_users_text_stays_text_in_markdown_and_latex():
    findings = Findings.of([trial(0.9, model=name) for name in ("a|b_*c*<i>", r"50%&\input{x}")])
    assert r"a\|b\_\*c\*\<i\>" in findings.markdown
    assert r"50\%\&\textbackslash{}input\{x\}" in findings.table.latex


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("9 ± 1 × 2", r"9 $\pm$ 1 $\times$ 2"),
        ("δλΔ a|b", r"$\delta$$\lambda$$\Delta$ a$|$b"),
        ("cafe\u0301 č", r"caf\'{e} \v{c}"),
        ("猫\x00", r"\ifdefined\Umathcode 猫\else[U+732B]\fi{}[U+0000]"),
    ],
)
def test_latex_gives_pdflatex_only_ascii(text, latex):
    assert f"model={latex} &" in Findings.of([trial(0.9, model=text)]).table.latex


def test_the_winner_is_of_the_recommended_design_and_not_the_luckiest_run():
    scores = {"max": (0.90, 0.91), "avg": (0.95, 0.70)}
    findings = Findings.of([trial(scores[p][s], pool=p, seed=s) for p in scores for s in (0, 1)])
    assert findings.conclusion.best == {"pool": "max", "seed": "1"}
    assert "Its best run is pool=max seed=1" in findings.conclusion.brief
    assert "pool=avg seed=0 ranks first by one epoch" in findings.markdown


def test_a_tie_between_designs_goes_to_the_lower_loss_as_between_runs():
    results = [trial(1.0, pool="max"), trial(1.0, pool="avg")]
    results[1].metrics["best_val_loss"] = 0.1
    assert Findings.of(results).recommended.name == "pool=avg"


def test_a_design_near_the_commonest_answer_is_doubted_in_a_runs_words():
    right = np.arange(100) < 54
    doubt = "That is within noise of always giving the commonest answer (50.0%)."
    assert doubt in Findings.of([answered(right, pool="max")]).advice
