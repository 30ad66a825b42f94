"""Which form each layer takes on which platform. The rules look only at shapes."""

import dataclasses
import functools
import math
from collections.abc import Sequence

from cnnjax.errors import check_choice
from cnnjax.geometry import Shape
from cnnjax.layers import Activation, BatchNorm, Conv, Dense, Layer, Pool
from cnnjax.layers.activation import ACTIVATIONS
from cnnjax.layers.base import is_built_in
from cnnjax.layers.linear import Bias, Core, Product
from cnnjax.lowerings.batch_last import Columns, Flattened, Strips, Tiles
from cnnjax.lowerings.channels_last import BandedConv, PatchConv
from cnnjax.lowerings.pooling import CpuPool, SlicedPool
from cnnjax.lowerings.steps import Regrid, Step, SwapImages, SwapLayout
from cnnjax.lowerings.winograd import Winograd
from cnnjax.platforms import Platform

LOWERINGS = ("auto", "lax", "cpu", "gpu")
CACHE_BYTES = 6_500_000
"""The CPU's forms are fastest when the largest array of a chunk of the batch is about this size."""
VECTOR = 8
"""A last axis shorter than this wastes a CPU's vectors."""
WINOGRAD_CHANNELS = {(3, 3): 8, (5, 5): 64}
"""By window. With fewer channels, the transforms cost more than the arithmetic that they save."""
WIDEST_TILE_COLUMN = 100
"""Past this many values in a wider window, its extra arithmetic costs more than it saves."""

Named = tuple[str, Layer, Shape]
"""A layer with its name and its input's shape."""


def resolve(lowering: str, platform: Platform | None = None) -> str:
    """`auto` as this platform's lowering."""
    check_choice("lowering", lowering, LOWERINGS)
    return (platform or Platform.current()).lowering if lowering == "auto" else lowering


@functools.lru_cache(maxsize=256)
def lower(layers: tuple[Named, ...], lowering: str, fixed_images: bool) -> tuple[Step, ...]:
    """Steps from (N, H, W, C) images to the layers' output.

    Only the exact built-in types are rewritten, since a subclass may have changed the rules.
    `fixed_images` promises that nobody needs the derivative by the images. Some forms round equal
    patches differently, which moves a maximum among ties: that changes the images' derivative, but
    not the weights'.
    """
    if lowering == "lax":
        return tuple(Step(name, layer) for name, layer, _ in layers)
    steps = _cpu_steps(layers, fixed_images) if lowering == "cpu" else _gpu_steps(layers)
    return _with_layout_swaps(steps)


def _gpu_steps(layers: Sequence[Named]) -> list[Step]:
    steps: list[Step] = []
    for name, layer, shape in layers:
        if type(layer) is Conv or type(layer) is Dense:
            core = _gpu_core(layer, shape) if type(layer) is Conv else layer
            _add_product(steps, Step(name, Product(core)), layer.bias)
        elif type(layer) is Pool:
            _add_pool(steps, layer, Step(name, SlicedPool(**vars(layer)), own_rule=True))
        else:
            steps.append(Step(name, layer))
    return steps


def _gpu_core(layer: Conv, shape: Shape) -> Core:
    _, width, channels = shape
    # Patches may take a few times the output's memory, no more.
    small_patches = channels <= 3 and layer.fan_in(shape) <= 4 * layer.filters
    if small_patches or layer.output_shape(shape)[:2] == (1, 1):
        return PatchConv(**vars(layer))
    return BandedConv(**vars(layer)) if channels <= 6 and width <= 32 else layer


def _cpu_steps(layers: Sequence[Named], fixed_images: bool) -> list[Step]:
    steps: list[Step] = []
    core: Core | None = None
    batch_last = True
    for index, (name, layer, shape) in enumerate(layers):
        if type(layer) is Dense:
            core = Flattened() if batch_last else layer
            _add_product(steps, Step(name, Product(core), batch_last, own_rule=True), layer.bias)
        elif type(layer) is Conv:
            later = [layer for _, layer, _ in layers[index + 1 :]]
            keep_ties = not fixed_images and any(map(_may_choose, later))
            core = _cpu_core(layer, shape, later, batch_last, keep_ties)
            batch_last = not isinstance(core, Winograd) or core.batch_last
            _add_product(steps, Step(name, Product(core), batch_last, own_rule=True), layer.bias)
        elif type(layer) is Pool and isinstance(core, Tiles):
            within_tiles = CpuPool(layer.kind, (math.prod(core.tile), 1))
            grid = Step(name, Regrid(layer.output_shape(shape)[:2]), True)
            _add_pool(steps, layer, Step(name, within_tiles, True, own_rule=True), grid)
            core = None
        elif type(layer) is Pool:
            _add_pool(steps, layer, Step(name, CpuPool(**vars(layer)), batch_last, own_rule=True))
        else:
            stays = layer.any_layout and bool(steps) and steps[-1].batch_last
            steps.append(Step(name, layer, stays, own_rule=type(layer) is BatchNorm))
    return steps


def _may_choose(layer: Layer) -> bool:
    """Whether a layer may send δ to only one of several equal values."""
    return layer.kind == "max" if type(layer) is Pool else not is_built_in(layer)


def _cpu_core(
    layer: Conv, shape: Shape, later: list[Layer], batch_last: bool, keep_ties: bool
) -> Core:
    rows, columns = spans = layer.spans(shape)
    if all(span.size == span.length and span.before + span.after == 0 for span in spans):
        return Flattened()
    if not keep_ties and (winograd := _winograd(layer, shape, later, batch_last)):
        return winograd
    # Strips multiplies every input row, which is wasteful where a window leaves few output rows.
    moves_less = columns.size * shape[2] + rows.size * layer.filters <= layer.fan_in(shape)
    if rows.stride == 1 and moves_less and rows.length <= 1.2 * rows.outputs:
        return Strips(spans)
    pool = next((after for after in later if type(after) is not Activation), None)
    if type(pool) is Pool and pool.window == pool.stride and pool.padding == "valid":
        tiles = Tiles(spans, pool.geometry.size)
        column = shape[2] * math.prod(span.size for span in tiles.wide.spans)
        small = column <= WIDEST_TILE_COLUMN and math.prod(tiles.tile) <= 9
        if small and not (keep_ties and pool.kind == "max"):
            return tiles
    return Columns(spans)


def _winograd(layer: Conv, shape: Shape, later: list[Layer], batch_last: bool) -> Winograd | None:
    least = WINOGRAD_CHANNELS.get(layer.geometry.size, math.inf)
    if layer.stride != (1, 1) or min(shape[2], layer.filters) < least:
        return None
    if layer.init == "identity":  # it hands on a ReLU's exact zeros and ties, channel by channel
        return None
    normalised = bool(later) and type(later[0]) is BatchNorm
    form = Winograd(layer.spans(shape), batch_last, exact_zeros=not normalised)
    # Large images leave room in the cache for only a few, so the channels are the longer axis.
    if 4 * form.scratch(shape[2], layer.filters) * VECTOR > CACHE_BYTES and shape[2] > VECTOR:
        form = dataclasses.replace(form, batch_last=False)
    saving = layer.multiply_adds(shape) / (form.products * shape[2] * layer.filters)
    return form if saving >= 2 else None  # small outputs leave their tiles half empty


def _add_product(steps: list[Step], product: Step, bias: bool) -> None:
    steps += [product, Step(product.name, Bias(), product.batch_last)] if bias else [product]


def _add_pool(steps: list[Step], pool: Pool, *pooling: Step) -> None:
    # A bias and a monotonic activation commute with a maximum, so they can run on fewer values.
    delayed: list[Step] = []
    while pool.kind == "max" and steps and _commutes_with_maximum(steps[-1].layer):
        delayed.insert(0, dataclasses.replace(steps.pop(), batch_last=pooling[0].batch_last))
    steps += [*pooling, *delayed]


def _commutes_with_maximum(layer: Layer) -> bool:
    return type(layer) is Bias or (type(layer) is Activation and ACTIVATIONS[layer.kind].monotonic)


def _with_layout_swaps(steps: list[Step]) -> tuple[Step, ...]:
    swap = Step("", SwapLayout())
    result: list[Step] = []
    batch_last = False
    for step in steps:
        if step.batch_last != batch_last:
            result.append(swap if result else Step("", SwapImages(), own_rule=True))
        result.append(step)
        batch_last = step.batch_last
    return (*result, swap) if batch_last else tuple(result)
