"""Pictures of a whole sweep."""

import itertools

import numpy as np
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from cnnjax.report.drawing import Picture, canvas, clipped, label_ticks
from cnnjax.report.statistics import Effect, Scores, cell_means, pareto_front
from cnnjax.report.tables import Design
from cnnjax.tracking.records import Result, short_keys

MOST_HEAT_MAPS, MOST_NUMBERED_CELLS = 6, 64
NAMED = 6
ACCURACY = "validation accuracy, %"


def effect_plot(effects: dict[str, list[Effect]]) -> Picture:
    rows = [(factor, effect) for factor, found in effects.items() for effect in found]
    figure, axes = canvas(4, 0.6 + 0.28 * len(rows))
    for row, (_, effect) in enumerate(rows):
        size, margin = abs(effect.difference.mean), effect.difference.margin
        colour = "C0" if margin is not None and size > margin else "0.55"
        axes.errorbar(100 * size, row, xerr=margin and 100 * margin, fmt="o", color=colour)
    labels = [f"{factor}: {' − '.join(effect.in_order())}" for factor, effect in rows]
    axes.set_yticks(range(len(rows)), [clipped(label, 44) for label in labels])
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.axvline(0, color="0.3", linewidth=0.8)
    axes.set(xlabel="points of validation accuracy", ylim=(len(rows) - 0.5, -0.5))
    caption = "Bars are 95% intervals. A grey difference cannot be told from noise."
    return Picture.of(figure, "effects", "Effects", caption)


def heat_maps(scores: Scores) -> list[Picture]:
    pictures = []
    short = short_keys(list(scores.levels))
    for rows, columns in itertools.islice(itertools.combinations(scores.levels, 2), MOST_HEAT_MAPS):
        means = 100 * cell_means(scores, rows, columns)
        if np.isfinite(means).sum() < 2:
            continue
        figure, axes = canvas(3.4, 2.5)
        image = axes.imshow(means, "viridis", aspect="auto")
        figure.colorbar(image, label=ACCURACY)
        label_ticks(axes.yaxis, scores.levels[rows], 12)
        label_ticks(axes.xaxis, scores.levels[columns], 12, turn=True)
        axes.set(ylabel=short[rows], xlabel=short[columns])
        if means.size <= MOST_NUMBERED_CELLS and means.shape[1] <= 6:
            for row, column in np.argwhere(np.isfinite(means)):
                colour = "black" if np.greater(image.norm(means[row, column]), 0.55) else "white"
                axes.text(
                    column, row, f"{means[row, column]:.2f}", ha="center", va="center", color=colour
                )
        caption = "Every cell is a mean over the same other settings and seeds."
        pictures.append(
            Picture.of(figure, "heat_map", f"{short[rows]} and {short[columns]}", caption)
        )
    return pictures


def learning_curves(results: list[Result], total: int) -> Picture:
    """`results` are in order of rank."""
    figure, axes = canvas(6, 3.4)
    for rank, result in enumerate(results):
        curve = [100 * epoch["val_accuracy"] for epoch in result.history]
        epochs, marker = range(1, len(curve) + 1), "." if len(curve) <= 20 else ""
        if rank < NAMED:
            axes.plot(
                epochs, curve, marker=marker, label=" " + clipped(result.name, 44), zorder=9 - rank
            )
        else:
            axes.plot(epochs, curve, marker=marker, markersize=2, color="0.8", linewidth=0.7)
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="epoch", ylabel=ACCURACY)
    shown = f" {len(results)} of the {total} trials are drawn." if len(results) < total else ""
    return Picture.of(figure, "curves", "Learning curves", f"The best trials are in colour.{shown}")


def cost_plot(designs: list[Design], measure: str) -> Picture:
    costs = np.array([max(getattr(design, measure), 1) for design in designs])
    accuracies = np.array([100 * design.val.mean for design in designs])
    front = pareto_front(costs.tolist(), accuracies.tolist())
    figure, axes = canvas(4.6, 3)
    axes.scatter(costs, accuracies, 14, "0.65")
    axes.step(costs[front], accuracies[front], where="post", color="0.3", linewidth=1)
    for at in front[-NAMED:]:
        axes.scatter(
            costs[at], accuracies[at], 36, label=" " + clipped(designs[at].name, 44), zorder=3
        )
    axes.legend(loc="upper left", bbox_to_anchor=(-0.05, -0.2), frameon=False)
    name = measure.replace("_", "-")
    axes.set(xlabel=name, ylabel=ACCURACY)
    if costs.max() > 10 * costs.min():
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    caption = "The line is the Pareto front: nothing as cheap does better."
    return Picture.of(figure, measure, f"Accuracy against {name}", caption)
