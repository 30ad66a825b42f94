"""The GPU's table."""

import math
from dataclasses import replace
from typing import Any

from cnnjax.layers import Activation, Conv
from cnnjax.lowerings.channels_last import (
    BandedConv,
    DenseBias,
    GpuDense,
    PatchConv,
    StoredRelu,
    TilePool,
)
from cnnjax.lowerings.pooled_tiles import TiledConv
from cnnjax.lowerings.pooling import SlicedPool
from cnnjax.lowerings.rules import (
    ACTIVATION,
    BIAS,
    CONV,
    CONV_FIELDS,
    DENSE,
    FIRST_RULES,
    GROUPED_CONV,
    POOL,
    AnyNumber,
    Rule,
    exactly,
)
from cnnjax.lowerings.stacked import StackableConv
from cnnjax.lowerings.steps import Layout, Regrid, Step


def _as(kind: type, step: Step, own_rule: bool = False) -> list[Step]:
    return [step.as_form(kind(**vars(step.layer)), Layout.CHANNELS_LAST, own_rule)]


def _patches_are_small(conv: Any) -> bool:
    """They may take a few times the output's memory, no more."""
    layer, shape = conv.layer, conv.shape
    few = shape[2] <= 3 and layer.fan_in(shape) <= 4 * layer.filters
    return few or layer.output_shape(shape)[:2] == (1, 1)


def _rows_are_short(conv: Step) -> bool:
    return conv.shape[2] <= 6 and conv.shape[1] <= 32


def _pool_tiles_images(conv: Any, *others: Any) -> bool:
    """And a tile is no larger than the patches that it stands for."""
    pool = others[-1].layer.geometry
    places = math.prod(pool.size)
    tile = TiledConv(conv.layer, pool.size).tile_shape(conv.shape)
    return (
        conv.inputs == (0,)
        and not conv.keep_ties
        and _patches_are_small(conv)
        and pool.size == pool.stride
        and pool.padding in ("valid", (0, 0))
        and 1 < places <= 9
        and math.prod(tile) <= places * conv.layer.fan_in(conv.shape)
    )


def _tiled(conv: Any, *others: Any) -> list[Step]:
    *activations, pool = others
    *grid, filters = pool.layer.output_shape(pool.shape)
    size = pool.layer.geometry.size
    row = 1, math.prod(size)
    along_rows = replace(pool.layer, window=row, stride=row, padding="valid")
    return [
        conv.as_form(TiledConv(conv.layer, size), Layout.CHANNELS_LAST),
        *activations,
        replace(pool, layer=along_rows, shape=(math.prod(grid), row[1], filters)),
        Step("", Regrid(tuple(grid))),
    ]


def _pools_tiles(step: Any) -> bool:
    return POOL(step) and step.layer.geometry.size == (1, step.shape[1]) and step.shape[1] <= 9


def _stored(relu: Step, *others: Step) -> list[Step]:
    return [*_as(StoredRelu, relu, own_rule=True), *others]


RELU = exactly(Activation, kind="relu")
TILES = Rule(
    [exactly(Conv, f"{CONV_FIELDS} bias"), AnyNumber((ACTIVATION,)), POOL],
    _tiled,
    where=_pool_tiles_images,
)
TABLE = (
    TILES,
    *FIRST_RULES,
    Rule([CONV], lambda conv: _as(PatchConv, conv), where=_patches_are_small),
    Rule([CONV], lambda conv: _as(BandedConv, conv), where=_rows_are_short),
    Rule([GROUPED_CONV], lambda conv: _as(StackableConv, conv, own_rule=True)),
    Rule([RELU, AnyNumber((exactly(Regrid, "grid"),)), DENSE], _stored),
    Rule([_pools_tiles], lambda pool: _as(TilePool, pool, own_rule=True)),
    Rule([DENSE, BIAS], lambda dense, bias: [dense, *_as(DenseBias, bias, own_rule=True)]),
    Rule([DENSE], lambda dense: _as(GpuDense, dense, own_rule=True)),
    Rule([POOL], lambda pool: _as(SlicedPool, pool, own_rule=True)),
)
