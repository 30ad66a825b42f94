"""Pictures of a whole sweep. Each is narrow enough to read on a phone."""

import itertools
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from cnnjax.report.drawing import Picture, canvas, clipped, evenly
from cnnjax.report.heat_maps import heat_map
from cnnjax.statistics.designs import pareto_front
from cnnjax.statistics.effects import Effect
from cnnjax.statistics.findings import Findings
from cnnjax.tracking.records import Outcome, Result, ranked

MOST_HEAT_MAPS, MOST_CURVES, NAMED = 6, 60, 6


def sweep_pictures(findings: Findings, with_curve: Callable[[Result], Result]) -> list[Picture]:
    if not findings.designs:
        return []
    pairs = itertools.combinations(findings.analysis.grid.levels, 2)
    pictures = [
        effect_plot(findings),
        *(heat_map(findings, *pair) for pair in itertools.islice(pairs, MOST_HEAT_MAPS)),
        learning_curves(findings, with_curve),
        cost_plot(findings, "parameters"),
        cost_plot(findings, "multiply_adds"),
    ]
    return [picture for picture in pictures if picture]


def _legend_below(axes: Axes) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(-0.1, -0.2), frameon=False)


def effect_plot(findings: Findings) -> Picture | None:
    rows = [(factor, effect) for factor, found in findings.effects.items() for effect in found]
    if not rows:
        return None
    figure, axes = canvas(3, 0.6 + 0.28 * len(rows))
    for row, (_, effect) in enumerate(rows):
        size, margin = abs(effect.difference.mean), effect.difference.margin
        colour = "C0" if effect.significant else "0.55"
        axes.errorbar(100 * size, row, xerr=margin and 100 * margin, fmt="o", color=colour)
    labels = [f"{factor}: {' − '.join(effect.in_order())}" for factor, effect in rows]
    axes.set_yticks(range(len(rows)), [clipped(label, 32) for label in labels])
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.axvline(0, color="0.3", linewidth=0.8)
    axes.set(xlabel=f"points of {findings.metric_name}", ylim=(len(rows) - 0.5, -0.5))
    caption = _effects_caption([effect for _, effect in rows])
    return Picture.of(figure, "effects", "Effects", caption)


def _effects_caption(effects: list[Effect]) -> str:
    if all(effect.difference.margin is None for effect in effects):
        return "There are no intervals, so any difference could be noise. More seeds would tell."
    verdict = "No difference can be told from noise."
    if all(effect.significant for effect in effects):
        verdict = "Every difference is real."
    elif any(effect.significant for effect in effects):
        verdict = "A blue difference is real; a grey one could be noise."
    return f"Bars are 95% intervals. {verdict}"


def learning_curves(findings: Findings, with_curve: Callable[[Result], Result]) -> Picture | None:
    dropped = [result for result in findings.unranked if result.outcome is Outcome.DROPPED]
    trials = ranked(findings.results) + dropped
    named = {design.run_id: design.name for design in findings.designs[:NAMED]}
    spread = evenly(len(trials), MOST_CURVES - NAMED)
    drawn = [trial for at, trial in enumerate(trials) if trial.run_id in named or at in spread]
    figure, axes = canvas(4.4, 2.8)
    curves = []
    for trial in map(with_curve, drawn):
        curve = [100 * epoch.get(f"val_{trial.metric}", np.nan) for epoch in trial.history]
        epochs, marker = range(1, len(curve) + 1), "." if len(curve) <= 20 else ""
        if trial.run_id in named:
            axes.plot(epochs, curve, marker=marker, label=" " + clipped(trial.name, 44), zorder=3)
        else:
            axes.plot(epochs, curve, marker=marker, markersize=2, color="0.8", linewidth=0.7)
        curves += [curve] if curve else []
    if not curves:
        return None
    _legend_below(axes)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="epoch", ylabel=f"validation {findings.metric_name}, %")
    caption = "One epoch makes no curve, so more epochs could change the ranking."
    if gains := [curve[-1] - curve[(len(curve) - 1) // 2] for curve in curves if curve[1:]]:
        gain = float(np.median(gains))
        caption = (
            f"The second half of training typically {'lost' if gain < 0 else 'added'} "
            f"{abs(gain):.1f} points. "
            "Where curves still rise, more epochs could change the ranking."
        )
    if any(trial.run_id not in named for trial in drawn):
        caption += " The leading designs' best runs are in colour."
    if len(drawn) < len(trials):
        caption += f" {len(drawn)} of {len(trials)} runs are drawn."
    return Picture.of(figure, "curves", "Learning curves", caption)


def cost_plot(findings: Findings, measure: str) -> Picture | None:
    designs = [(d, d.val.mean) for d in findings.designs if d.val and d.is_eligible]
    costs = np.array([max(getattr(design, measure), 1) for design, _ in designs])
    if not designs or costs.max() <= 1.05 * costs.min():  # nothing to trade against accuracy
        return None
    scores = np.array([100 * score for _, score in designs])
    front = pareto_front(costs.tolist(), scores.tolist())
    figure, axes = canvas(4.2, 2.8)
    axes.scatter(costs, scores, 14, "0.65")
    axes.step(costs[front], scores[front], where="post", color="0.3", linewidth=1)
    for at in front[-NAMED:]:
        label = " " + clipped(designs[at][0].name, 44)
        axes.scatter(costs[at], scores[at], 36, label=label, zorder=3)
    _legend_below(axes)
    name = measure.replace("_", "-")
    axes.set(xlabel=name, ylabel=f"validation {findings.metric_name}, %")
    if costs.max() > 10 * costs.min():
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    cheap, best = front[0], front[-1]
    caption = (
        f"{costs[best] / costs[cheap]:.1f} times the {name} buy {scores[best] - scores[cheap]:.1f} "
        "points. Choose on the line, where nothing as cheap scored higher."
        if front[1:]
        else f"More {name} buy nothing here: the design with the fewest scored highest."
    )
    if all(design.val and design.val.margin is None for design, _ in designs):
        caption += " Without intervals, that could be noise."
    return Picture.of(figure, measure, f"Accuracy against {name}", caption)
