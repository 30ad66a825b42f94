"""A sweep's answer in words: the design to take, what to know of it, and what each factor does."""

from collections.abc import Iterator

from cnnjax.statistics import words
from cnnjax.statistics.analysis import Analysis
from cnnjax.statistics.effects import ALL_PAIRS_UP_TO, extremes
from cnnjax.text import counted
from cnnjax.tracking.records import Outcome, Result, short_keys

MOST_UNSTABLE = 10


def headline(analysis: Analysis) -> str:
    if not analysis.designs:
        return "No trial has a validation score."
    if not analysis.recommendation:
        return "No design can be recommended: none was stable in all its repeats."
    best, metric = analysis.recommendation.design, analysis.metric.replace("_", " ")
    alone = f"{best.name if best.settings else 'The network'} reaches"
    lead = f"Recommended: {best.name}, with" if analysis.designs[1:] else alone
    line = f"{lead} {best.val}% {metric} on validation"
    if analysis.baseline.is_uneven and analysis.metric == "accuracy":
        share, balanced = analysis.majority_share, best.balanced_accuracy
        line += f" (balanced {balanced:.1%}; the commonest class alone gives {share:.1%})"
    return f"{line}."


def cautions(analysis: Analysis) -> Iterator[str]:
    """What the headline should not be read without."""
    if not analysis.recommendation:
        return
    best = analysis.recommendation.design
    val = best.val
    if val and (doubt := analysis.baseline.doubt(val.mean, analysis.metric, val.margin or 0)):
        yield f"That {doubt}."
    if best.repeats == 1 and analysis.designs[1:]:
        yield "With one run of each design that may be luck; `cnnjax compare` can tell."


def advice(analysis: Analysis, final: Result | None) -> Iterator[str]:
    if choice := analysis.recommendation:
        best = choice.design
        if final:
            yield _final_sentence(final)
        yield words.cost_sentence(best)
        if choice.cheapest and analysis.designs[1:]:
            yield words.cheapest_sentence(choice)
        if (top := analysis.designs[0]) is not best:
            yield f"{top.name} scored higher, but within noise and with a level that is beaten."
    elif (share := analysis.majority_share) is not None:
        yield f"The commonest class alone gives {share:.1%} accuracy."
    unstable = [design for design in analysis.designs if not design.is_stable]
    for design in unstable[:MOST_UNSTABLE]:
        yield f"Unstable: {design.name} {words.failure(design)}."
    if more := unstable[MOST_UNSTABLE:]:
        yield f"The ranking ends with {counted(len(more), 'more unstable design')}."


def verdicts(analysis: Analysis) -> Iterator[str]:
    """A line for each factor, and for each interaction that reverses one."""
    names = short_keys(list(analysis.effects))
    for key, own in analysis.effects.items():
        few = len({level for effect in own for level in effect.in_order()}) <= ALL_PAIRS_UP_TO
        name = names[key] if key in analysis.grid.levels else f"{names[key]}, on average"
        yield words.factor_verdict(name, extremes(own), few)
    for reversal in analysis.reversals:
        yield words.reversal_sentence(reversal, names[reversal.factor], names[reversal.condition])


def _final_sentence(final: Result) -> str:
    trained, metrics = "Trained on all images but the test's", final.metrics
    if final.outcome is not Outcome.FINISHED:
        return f"{trained}, it gave no model: {final.reason or final.outcome}."
    if final.test_accuracy is None:
        return f"{trained}, it has no test images to be scored on."
    images = f"{metrics['test_images']:,.0f} test images" if "test_images" in metrics else "test"
    line = f"{trained}, it scores {final.test_accuracy:.2%} on {images}"
    if final.metric == "balanced_accuracy":
        line += f", {metrics['test_balanced_accuracy']:.2%} balanced"
    if clean := metrics.get("test_accuracy_without_copies"):
        line += f", and {clean:.2%} without the copies of training images"
    return f"{line}."
