"""The CPU's table. Its rules look only at shapes."""

import dataclasses
import math
from typing import Any

from cnnjax.geometry import Spans
from cnnjax.layers import BatchNorm, Mode
from cnnjax.layers.blur import Blur
from cnnjax.layers.linear import Core, Product
from cnnjax.lowerings.any_pool import AnyPool
from cnnjax.lowerings.batch_last import Flattened, Im2col, Strips, Tiles
from cnnjax.lowerings.grouped import Depthwise, Grouped
from cnnjax.lowerings.norm import CpuNorm, NormThenMax
from cnnjax.lowerings.pooling import CpuBlur, CpuPool
from cnnjax.lowerings.rules import (
    ACTIVATION,
    BIAS,
    CONV,
    DENSE,
    DILATED_CONV,
    FIRST_RULES,
    GROUPED_CONV,
    MAX_POOL,
    POOL,
    AnyNumber,
    Rule,
    exactly,
)
from cnnjax.lowerings.steps import Layout, Regrid, Step
from cnnjax.lowerings.tiling import Tiling, tiles_its_input
from cnnjax.lowerings.wide import Im2row
from cnnjax.lowerings.winograd import TILE, Winograd

CACHE_BYTES = 6_500_000
"""The CPU's forms are fastest when the largest array of a chunk of the batch is about this size."""
VECTOR = 8
"""A last axis shorter than this wastes a CPU's vectors."""
WINOGRAD_CHANNELS = {(3, 3): 8, (5, 5): 64}
"""By window. With fewer channels, the transforms cost more than the arithmetic that they save."""
WIDEST_TILE_COLUMN = 100
"""Past this many values in a wider window, its extra arithmetic costs more than it saves."""
WIDE = 64
"""With this many filters, the channels alone fill the vectors."""
FILTERS_PER_TILE = 128
"""With more for each tile of an image, Winograd's larger filters cost more than it saves."""
ANY_POOL = exactly(AnyPool, "window")
BLUR = exactly(Blur, "stride")
NORM = exactly(BatchNorm, "momentum epsilon scale")


def _spans(conv: Any) -> Spans:
    return conv.layer.spans(conv.shape)


def _product(step: Step, core: Core) -> list[Step]:
    return [step.as_form(Product(core), Layout.BATCH_LAST)]


def _covers_input(conv: Step) -> bool:
    return all(s.size == s.length and s.before + s.after == 0 for s in _spans(conv))


def _winograd_saves(conv: Any, *after: Step) -> bool:
    layer, channels = conv.layer, conv.shape[2]
    least = WINOGRAD_CHANNELS.get(layer.window, math.inf)
    # Identity filters hand on a ReLU's exact zeros and ties, channel by channel.
    exact = conv.keep_ties or layer.init == "identity"
    if exact or layer.stride != (1, 1) or min(channels, layer.filters) < least:
        return False
    # Small outputs leave their tiles half empty.
    products = Winograd(_spans(conv), True, True).products
    halved = layer.multiply_adds(conv.shape) >= 2 * products * channels * layer.filters
    return halved and layer.filters <= FILTERS_PER_TILE * products // TILE**2


def _winograd(conv: Any, *up_to_norm: Step) -> list[Step]:
    form = Winograd(_spans(conv), batch_last=True, exact_zeros=not up_to_norm)
    product = Product(form, dataclasses.replace(form, batch_last=False))
    # Large images leave room in the cache for only a few, so the channels are the longer axis.
    large = 4 * form.scratch(conv.shape[2], conv.layer.filters) * VECTOR > CACHE_BYTES
    wide = conv.shape[2] >= 2 * WIDE or (large and conv.shape[2] > VECTOR)
    layout = Layout.CHANNELS_LAST if wide else Layout.AS_CHOSEN
    return [conv.as_form(product, layout), *up_to_norm]


def _many_filters(conv: Any) -> bool:
    """Rows of a few channels are slow to copy, but a frozen layer copies none."""
    return conv.layer.filters >= WIDE and (conv.frozen or conv.shape[2] >= VECTOR)


def _im2row(conv: Step) -> list[Step]:
    spans = _spans(conv)
    if all(span.size == 1 for span in spans):  # it copies nothing in either layout
        return [conv.as_form(Product(Im2col(spans), Im2row(spans)), Layout.AS_CHOSEN)]
    return [conv.as_form(Product(Im2row(spans)), Layout.CHANNELS_LAST)]


def _strips_move_less(conv: Any) -> bool:
    rows, columns = _spans(conv)
    moved = columns.size * conv.shape[2] + rows.size * conv.layer.filters
    # They multiply every input row, which is wasteful where a window leaves few output rows.
    wasteful = rows.length > 1.2 * rows.outputs
    return rows.stride == 1 and moved <= conv.layer.fan_in(conv.shape) and not wasteful


def _is_depthwise(conv: Any) -> bool:
    return conv.layer.groups == conv.layer.filters == conv.shape[2]


def _depthwise(conv: Step) -> list[Step]:
    forms = (Depthwise(_spans(conv), Mode(batch_last=last)) for last in (True, False))
    return [conv.as_form(Product(*forms), Layout.AS_CHOSEN)]


def _leaves_nothing(pool: Any) -> bool:
    return all(span.reach == span.length for span in _spans(pool))


def _norm_then_max(norm: Step, pool: Any) -> list[Step]:
    both = NormThenMax(**vars(norm.layer), window=pool.layer.window)
    return [norm.as_form(both, Layout.AS_GIVEN)]


def _is_tiling(step: Step) -> bool:
    return isinstance(step.layer, Tiling) or tiles_its_input(step.layer)


def _tiles_are_narrow(conv: Step, *after: Any) -> bool:
    *between, pool = after
    wide = Tiles(_spans(conv), pool.layer.window).wide
    column = conv.shape[2] * math.prod(span.size for span in wide.spans)
    chooses = getattr(pool.layer, "kind", "max") == "max"
    # A norm's statistics need every output, and the tiles hold only those that are pooled.
    complete = _leaves_nothing(pool) or not any(map(NORM, between))
    return column <= WIDEST_TILE_COLUMN and complete and not (conv.keep_ties and chooses)


def _tiles(conv: Step, *after: Any) -> list[Step]:
    *between, pool = after
    window, grid = pool.layer.window, pool.layer.output_shape(pool.shape)[:2]
    taps = math.prod(window), 1
    if isinstance(pool.layer, Tiling):
        within: Any = dataclasses.replace(pool.layer, window=taps)
    else:
        within = CpuPool(pool.layer.kind, taps)
    return [
        *_product(conv, Tiles(_spans(conv), window)),
        *between,
        pool.as_form(within, Layout.BATCH_LAST),
        pool.as_form(Regrid(grid), Layout.BATCH_LAST, own_rule=False),
    ]


TABLE = (
    *FIRST_RULES,
    Rule([DENSE], lambda fc: [fc.as_form(Product(Flattened(), fc.layer), Layout.AS_CHOSEN)]),
    Rule([CONV], lambda conv: _product(conv, Flattened()), where=_covers_input),
    Rule([CONV, AnyNumber((BIAS,)), NORM], _winograd, where=_winograd_saves),
    Rule([CONV], _winograd, where=_winograd_saves),
    Rule([DILATED_CONV], _im2row, where=lambda conv: conv.shape[2] >= 2 * WIDE),
    Rule([DILATED_CONV], lambda c: _product(c, Strips(_spans(c))), where=_strips_move_less),
    Rule(
        [NORM, MAX_POOL],
        _norm_then_max,
        where=lambda norm, pool: _is_tiling(pool) and _leaves_nothing(pool),
    ),
    Rule([CONV, AnyNumber((BIAS, NORM, ACTIVATION)), _is_tiling], _tiles, where=_tiles_are_narrow),
    Rule([DILATED_CONV], _im2row, where=_many_filters),
    Rule([DILATED_CONV], lambda conv: _product(conv, Im2col(_spans(conv)))),
    Rule([GROUPED_CONV], _depthwise, where=_is_depthwise),
    Rule([GROUPED_CONV], lambda conv: _product(conv, Grouped(_spans(conv), conv.layer.groups))),
    Rule([POOL], lambda pool: [pool.as_form(CpuPool(**vars(pool.layer)), Layout.AS_CHOSEN)]),
    Rule(
        [ANY_POOL],
        lambda pool: [pool.as_form(pool.layer, Layout.AS_CHOSEN)],
        where=lambda pool: not pool.own_rule,
    ),
    Rule([BLUR], lambda blur: [blur.as_form(CpuBlur(blur.layer.stride), Layout.AS_GIVEN)]),
    Rule([NORM], lambda norm: [norm.as_form(CpuNorm(**vars(norm.layer)), Layout.AS_GIVEN)]),
)
