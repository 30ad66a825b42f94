"""A network from top to bottom, with an arc for each skip."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, Rectangle

from cnnjax.geometry import Shape, dimensions
from cnnjax.report.drawing import Picture, canvas, clipped
from cnnjax.summary import Summary

MOST_ROWS, ROW_INCHES = 26, 0.42
COLOURS = {
    **{"conv": "#7aa6d6", "local": "#9b8fd0", "dense": "#e8a87c", "residual": "#e6cf6e"},
    **dict.fromkeys(("pool", "global_pool", "blur_pool"), "#8fc79a"),
}


@dataclass(eq=False)
class Stage:
    """A layer, with those after it that keep its shape and so need no box."""

    name: str
    kind: str
    shape: Shape
    notes: list[str] = field(default_factory=list)
    inputs: list["Stage"] = field(default_factory=list, repr=False)


def stages_of(summary: Summary) -> list[Stage]:
    stages = [Stage("input", "", summary.input_shape)]
    holding, previous = {"input": stages[0]}, "input"
    for layer in summary.layers:
        kind, *notes = layer.type.split()
        in_place = layer.output_shape == stages[-1].shape and not layer.multiply_adds
        if in_place and layer.inputs == (previous,) and kind not in COLOURS:
            stages[-1].notes.append(notes[-1] if notes else kind)
        else:
            inputs = [holding[name] for name in layer.inputs]
            notes += ["blur"] * (kind == "blur_pool")
            if inputs[1:]:
                notes.append("sum")
            elif layer.output_shape[1:] and layer.local_field:
                notes.append(dimensions(layer.local_field))
            stages.append(Stage(layer.name, kind, layer.output_shape, notes, inputs))
        holding[layer.name], previous = stages[-1], layer.name
    return stages


def _lineage(stage: Stage) -> set[Stage]:
    found, waiting = set(), [stage]
    while waiting:
        found.add(stage := waiting.pop())
        waiting += [source for source in stage.inputs if source not in found]
    return found


def _shortened(stages: list[Stage]) -> list[Stage]:
    """A row for each block and, if that is still too many, none for the middle."""
    for merge in [stage for stage in stages if stage.inputs[1:]]:
        fork = max(set.intersection(*map(_lineage, merge.inputs)), key=stages.index)
        start, end = stages.index(fork) + 1, stages.index(merge)
        merge.inputs, merge.notes[0] = [fork, fork], f"{end - start} layers, sum"
        stages = stages[:start] + stages[end:]
    if (extra := len(stages) - MOST_ROWS + 1) > 1:
        head, tail = stages[: MOST_ROWS // 2], stages[MOST_ROWS // 2 + extra :]
        gap = Stage(f"{extra} more", "", tail[0].inputs[0].shape, [], [head[-1]])
        tail[0].inputs = [gap] * len(tail[0].inputs)
        stages = [*head, gap, *tail]
    return stages


def _draw_box(axes: Axes, stage: Stage, row: int, largest: int) -> None:
    if len(stage.shape) == 3:
        height, width = 0.5 * np.sqrt(np.minimum(np.array(stage.shape[:2]) / largest, 1))
        sheets = min(stage.shape[2], 1 + round(math.log2(stage.shape[2])), 8)
    else:
        height, width, sheets = 0.14, min(1.3, 0.13 * math.log2(stage.shape[0] + 1)), 1
    for sheet in np.arange(sheets) - (sheets - 1) / 2:
        corner = (0.1 * sheet - width / 2, row + 0.02 * sheet - height / 2)
        colour = COLOURS.get(stage.kind, "0.85")
        axes.add_patch(Rectangle(corner, width, height, fc=colour, ec="0.25", linewidth=0.6))


def architecture(summary: Summary) -> Picture:
    stages = stages_of(summary)
    stages = _shortened(stages) if len(stages) > MOST_ROWS else stages
    figure, axes = canvas(10.5 * ROW_INCHES, len(stages) * ROW_INCHES, bare=True)
    arrow: Any = {
        "arrowstyle": "-|>",
        "mutation_scale": 7,
        "color": "0.35",
        "shrinkA": 0,
        "shrinkB": 0,
    }
    for row, stage in enumerate(stages):
        _draw_box(axes, stage, row, max(summary.input_shape[:2]))
        texts = clipped(stage.name, 12), dimensions(stage.shape), clipped(" ".join(stage.notes), 26)
        for left, text in zip((0.9, 3, 5.1), texts, strict=True):
            axes.text(left, row, text, va="center")
        sources = [stages.index(source) for source in stage.inputs]
        if row - 1 in sources:
            sources.remove(row - 1)
            axes.add_patch(FancyArrowPatch((0, row - 0.68), (0, row - 0.3), **arrow))
        for source in sources:
            bend = f"arc3,rad={min(0.9, 1.4 / (row - source))}"
            axes.add_patch(
                FancyArrowPatch((-0.7, source), (-0.7, row), connectionstyle=bend, **arrow)
            )
    axes.set(xlim=(-1.6, 8.9), ylim=(len(stages) - 0.5, -0.5))
    caption = (
        f"{summary.parameters:,} parameters, {summary.multiply_adds:,} multiply-adds an image."
    )
    if summary.parameters and summary.multiply_adds:
        heavy = max(summary.layers, key=lambda layer: layer.parameters)
        slow = max(summary.layers, key=lambda layer: layer.multiply_adds)
        shares = heavy.parameters / summary.parameters, slow.multiply_adds / summary.multiply_adds
        caption += (
            f" {heavy.name} holds {shares[0]:.0%} of the parameters, "
            f"and {slow.name} does {shares[1]:.0%} of the work."
        )
    return Picture.of(figure, "architecture", "Architecture", caption)
