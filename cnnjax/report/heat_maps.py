"""Two factors at a time, on a colour scale that noise cannot fill."""

import collections
import re

import numpy as np

from cnnjax.report.drawing import Picture, canvas, label_ticks
from cnnjax.statistics.findings import Findings
from cnnjax.statistics.grid import Grid, Point

MOST_NUMBERED_CELLS = 64
LEAST_MARGINS = 5
"""The colours span at least this many half-widths of a difference between two cells."""
UNKNOWN_MARGIN = 0.01


def cell_means(grid: Grid, rows: str, columns: str) -> tuple[np.ndarray, float | None]:
    """Mean scores by two factors, all over the same other settings and repeats; NaN where there
    are none. Also the half-width of the interval between the highest and the lowest."""
    places = [list(grid.levels).index(key) for key in (rows, columns)]
    blocks: dict[tuple, dict[tuple, tuple[Point, float]]] = collections.defaultdict(dict)
    for point, cell in grid.comparable.items():
        others = tuple(level for at, level in enumerate(point) if at not in places)
        for repeat, score in cell.scores.items():
            blocks[repeat, others][tuple(point[at] for at in places)] = point, score.mean
    fullest = max(blocks.values(), key=len, default={}).keys()
    complete = [block for block in blocks.values() if fullest <= block.keys()]
    means = {cell: float(np.mean([block[cell][1] for block in complete])) for cell in fullest}
    table = [
        [means.get((row, column), np.nan) for column in grid.levels[columns]]
        for row in grid.levels[rows]
    ]
    if len(means) < 2:
        return np.array(table), None
    low, *_, high = sorted(means, key=means.__getitem__)
    gap = grid.difference([(block[high][0], block[low][0]) for block in complete])
    return np.array(table), gap[0].margin if gap else None


def heat_map(findings: Findings, rows: str, columns: str) -> Picture | None:
    grid, short = findings.analysis.grid, findings.factors
    means, margin = cell_means(grid, rows, columns)
    if np.isfinite(means).sum() < 2:
        return None
    means *= 100
    top, spread = np.nanmax(means), np.nanmax(means) - np.nanmin(means)
    span = min(max(spread, 100 * LEAST_MARGINS * (margin or UNKNOWN_MARGIN)), top)
    figure, axes = canvas(3.6, 2.4)
    image = axes.imshow(means, "viridis", vmin=top - span, vmax=top, aspect="auto")
    figure.colorbar(image, label=f"validation {findings.metric_name}, %")
    label_ticks(axes.yaxis, grid.levels[rows], 12)
    label_ticks(axes.xaxis, grid.levels[columns], 12, turn=True)
    axes.set(ylabel=short[rows], xlabel=short[columns])
    if means.size <= MOST_NUMBERED_CELLS and means.shape[1] <= 6:
        for row, column in np.argwhere(np.isfinite(means)):
            colour = "black" if np.greater(image.norm(means[row, column]), 0.55) else "white"
            text = f"{means[row, column]:.1f}"
            axes.text(column, row, text, ha="center", va="center", color=colour)
    reverses = any({r.factor, r.condition} == {rows, columns} for r in findings.analysis.reversals)
    if margin is None:
        caption = f"The cells span {spread:.1f} points, with no interval to tell that from noise."
    else:
        scale = ", which sets the colours' scale" if span > spread else ""
        verdict = "one reverses the other" if reverses else "neither is seen to reverse the other"
        caption = (
            f"The cells span {spread:.1f} points, and two of them can differ by {100 * margin:.1f} "
            f"by chance{scale}. Of the two factors, {verdict}."
        )
    title = f"{short[rows]} and {short[columns]}"
    return Picture.of(figure, "heat_map_" + re.sub(r"\W+", "_", title), title, caption)
