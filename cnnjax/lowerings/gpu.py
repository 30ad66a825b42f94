"""The GPU's table."""

from typing import Any

from cnnjax.lowerings.channels_last import BandedConv, PatchConv
from cnnjax.lowerings.pooling import SlicedPool
from cnnjax.lowerings.rules import CONV, FIRST_RULES, POOL, Rule
from cnnjax.lowerings.steps import Layout, Step


def _as(kind: type, step: Step, own_rule: bool = False) -> list[Step]:
    return [step.as_form(kind(**vars(step.layer)), Layout.CHANNELS_LAST, own_rule)]


def _patches_are_small(conv: Any) -> bool:
    """They may take a few times the output's memory, no more."""
    layer, shape = conv.layer, conv.shape
    few = shape[2] <= 3 and layer.fan_in(shape) <= 4 * layer.filters
    return few or layer.output_shape(shape)[:2] == (1, 1)


def _rows_are_short(conv: Step) -> bool:
    return conv.shape[2] <= 6 and conv.shape[1] <= 32


TABLE = (
    *FIRST_RULES,
    Rule([CONV], lambda conv: _as(PatchConv, conv), where=_patches_are_small),
    Rule([CONV], lambda conv: _as(BandedConv, conv), where=_rows_are_short),
    Rule([POOL], lambda pool: _as(SlicedPool, pool, own_rule=True)),
)
