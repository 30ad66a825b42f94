"""Apply a platform's table to a graph. A layer that no rule fits runs as it is defined."""

import collections
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cnnjax.errors import check_choice
from cnnjax.graph import Node
from cnnjax.layers import Activation, BatchNorm, Conv, Dense, Dropout, Layer, Local, Pool, Residual
from cnnjax.lowerings import cpu, gpu
from cnnjax.lowerings.steps import Layout, Step, SwapImages, SwapLayout
from cnnjax.platforms import Platform

TABLES = {"lax": (), "cpu": cpu.TABLE, "gpu": gpu.TABLE}
LOWERINGS = ("auto", *TABLES)
NEVER_CHOOSING = (Activation, BatchNorm, Conv, Dense, Dropout, Local, Residual)


def resolve(lowering: str, platform: Platform | None = None) -> str:
    """`auto` as the platform's own lowering."""
    check_choice("lowering", lowering, LOWERINGS)
    return (platform or Platform.current()).lowering if lowering == "auto" else lowering


@functools.lru_cache(maxsize=256)
def lower(
    nodes: tuple[Node, ...], lowering: str, fixed_images: bool, frozen: int
) -> tuple[Step, ...]:
    """Steps from (N, H, W, C) images to the graph's output.

    `fixed_images` promises that nobody needs the derivative by the images. Some forms round equal
    patches differently, which moves a maximum among ties: that changes the images' derivative, but
    not the weights'.
    """
    choosers = [at for at, node in enumerate(nodes) if _may_choose(node.layer)]
    tied = 0 if fixed_images else max(choosers, default=0)
    steps = [
        Step(
            node.name,
            node.layer,
            node.shape,
            node.inputs,
            Layout.AS_GIVEN if node.layer.any_layout else Layout.CHANNELS_LAST,
            frozen=at < frozen,
            keep_ties=at < tied,
        )
        for at, node in enumerate(nodes)
    ]
    wiring, outputs = _Wiring(), {0: 0}
    for start, end in _chains(nodes):
        chain, inputs = steps[start:end], tuple(outputs[value] for value in steps[start].inputs)
        for rule in TABLES[lowering]:
            chain = rule.rewrite(chain)
        for step in chain:
            inputs = (wiring.add(step, inputs),)
        outputs[end] = inputs[0]
    wiring.in_layout(len(wiring.steps), Layout.CHANNELS_LAST)
    return tuple(wiring.steps)


def _may_choose(layer: Layer) -> bool:
    """Whether a layer may send δ to only one of several equal values."""
    return layer.kind == "max" if type(layer) is Pool else type(layer) not in NEVER_CHOOSING


def _chains(nodes: Sequence[Node]) -> Iterator[tuple[int, int]]:
    """Runs of nodes without a fork or a join inside. No rule reaches across either."""
    uses = collections.Counter(value for node in nodes for value in node.inputs)
    starts = [at for at, n in enumerate(nodes) if not at or n.inputs != (at,) or uses[at] > 1]
    return zip(starts, [*starts[1:], len(nodes)], strict=False)


class _Wiring:
    """Gives each step its inputs and its layout, and swaps layouts where they differ."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.layouts = [Layout.CHANNELS_LAST]
        """Of each value."""
        self.swapped: dict[int, int] = {}
        self.chosen = Layout.BATCH_LAST

    def add(self, step: Step, inputs: tuple[int, ...]) -> int:
        free = {Layout.AS_GIVEN: self.layouts[inputs[0]], Layout.AS_CHOSEN: self.chosen}
        layout = free.get(step.layout, step.layout)
        if step.own_rule and step.layout not in free:
            self.chosen = layout
        inputs = tuple(self.in_layout(value, layout) for value in inputs)
        return self._append(replace(step, inputs=inputs, layout=layout), layout)

    def in_layout(self, value: int, layout: Layout) -> int:
        if self.layouts[value] is not layout and value not in self.swapped:
            swap = Step("", SwapLayout()) if value else Step("", SwapImages(), own_rule=True)
            self.swapped[value] = self._append(replace(swap, inputs=(value,)), layout)
        return value if self.layouts[value] is layout else self.swapped[value]

    def _append(self, step: Step, layout: Layout) -> int:
        self.steps.append(step)
        self.layouts.append(layout)
        return len(self.steps)
