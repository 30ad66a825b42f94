"""Which form each layer takes on which platform. The rules look only at shapes."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax

from cnnjax.errors import check_choice
from cnnjax.geometry import Shape
from cnnjax.layers import Activation, Conv, Dense, Layer, Pool
from cnnjax.layers.activation import ACTIVATIONS
from cnnjax.layers.linear import Bias, Core, Product
from cnnjax.lowerings.batch_last import Columns, Flattened, RowPairs, Strips, Tiles
from cnnjax.lowerings.channels_last import BandedConv, PatchConv
from cnnjax.lowerings.pooling import BatchLastPool, SlicedPool
from cnnjax.lowerings.steps import Regrid, Step, SwapLayout

LOWERINGS = ("auto", "lax", "cpu", "gpu")
PAIRED_CHANNELS = 16
"""With fewer channels, mixing rows costs more than the arithmetic that it saves."""
WIDEST_TILE_COLUMN = 100
"""Past this many values in a wider window, its extra arithmetic costs more than it saves."""


def resolve(lowering: str) -> str:
    """`auto` as this platform's lowering. A TPU's compiler does best with plain `lax`."""
    check_choice("lowering", lowering, LOWERINGS)
    if lowering != "auto":
        return lowering
    platform = jax.default_backend()
    return platform if platform in LOWERINGS else "lax"


@functools.lru_cache(maxsize=256)
def lower(
    names: tuple[str, ...],
    layers: tuple[Layer, ...],
    shapes: tuple[Shape, ...],
    lowering: str,
    fixed_images: bool,
) -> tuple[Step, ...]:
    """Steps from (N, H, W, C) images to the layers' output. `shapes` are the layers' inputs.

    Only the exact built-in types are rewritten, since a subclass may have changed the rules.
    `fixed_images` promises that nobody needs the derivative by the images.
    """
    if lowering == "lax":
        return tuple(map(Step, names, layers))
    on_cpu = lowering == "cpu"
    steps: list[Step] = []
    tiled: dict[int, Tiles] = {}
    for index, (name, layer, shape) in enumerate(zip(names, layers, shapes, strict=False)):
        if type(layer) is Conv or type(layer) is Dense:
            core = _cpu_core(layer, shape) if on_cpu else _gpu_core(layer, shape)
            if isinstance(core, Columns) and (
                found := _tiles(core, shape, layers, index, fixed_images)
            ):
                tiled[found[0]] = core = found[1]
            steps.append(Step(name, Product(core), on_cpu, own_rule=on_cpu))
            steps += [Step(name, Bias(), on_cpu)] if layer.bias else []
        elif type(layer) is Pool:
            _add_pool(steps, name, layer, shapes[index + 1], tiled.get(index), on_cpu)
        else:
            stays = layer.any_layout and bool(steps) and steps[-1].batch_last
            steps.append(Step(name, layer, stays))
    return _with_layout_swaps(steps)


def _cpu_core(layer: Conv | Dense, shape: Shape) -> Core:
    if isinstance(layer, Dense):
        return Flattened()
    rows, columns = spans = layer.spans(shape)
    if all(span.size == span.length and span.before + span.after == 0 for span in spans):
        return Flattened()
    if (rows.size, rows.stride) == (3, 1) and min(shape[2], layer.filters) >= PAIRED_CHANNELS:
        return RowPairs(spans)
    # Strips multiplies every input row, which is wasteful where a window leaves few output rows.
    moves_less = columns.size * shape[2] + rows.size * layer.filters <= layer.fan_in(shape)
    if rows.stride == 1 and moves_less and rows.length <= 1.2 * rows.outputs:
        return Strips(spans)
    return Columns(spans)


def _gpu_core(layer: Conv | Dense, shape: Shape) -> Core:
    if isinstance(layer, Dense):
        return layer
    fields: dict[str, Any] = dataclasses.asdict(layer)
    _, width, channels = shape
    # Patches may take a few times the output's memory, no more.
    small_patches = channels <= 3 and layer.fan_in(shape) <= 4 * layer.filters
    if small_patches or layer.output_shape(shape)[:2] == (1, 1):
        return PatchConv(**fields)
    return BandedConv(**fields) if channels <= 6 and width <= 32 else layer


def _tiles(
    core: Columns, shape: Shape, layers: Sequence[Layer], index: int, fixed_images: bool
) -> tuple[int, Tiles] | None:
    """The pool that follows a convolution's activation and can be folded in, and the result."""
    for later in range(index + 1, len(layers)):
        pool = layers[later]
        if type(pool) is Pool and pool.window == pool.stride and pool.padding == "valid":
            tiles = Tiles(core.spans, pool.geometry.size)
            column = shape[2] * math.prod(span.size for span in tiles.wide.spans)
            small = column <= WIDEST_TILE_COLUMN and math.prod(tiles.tile) <= 9
            # Each place in a tile adds in another order, so rounding can break a tie between equal
            # patches. The weights' gradient is the same either way; the input's is not.
            safe = pool.kind != "max" or (fixed_images and index == 0)
            return (later, tiles) if small and safe else None
        if type(pool) is not Activation:
            break
    return None


def _add_pool(
    steps: list[Step], name: str, pool: Pool, output: Shape, tiles: Tiles | None, on_cpu: bool
) -> None:
    # A bias and a monotonic activation commute with a maximum, so they can run on fewer values.
    delayed: list[Step] = []
    while pool.kind == "max" and steps and _commutes_with_maximum(steps[-1].layer):
        delayed.insert(0, dataclasses.replace(steps.pop(), batch_last=on_cpu))
    if tiles:
        steps.append(Step(name, BatchLastPool(pool.kind, (math.prod(tiles.tile), 1)), True, True))
        steps.append(Step(name, Regrid(output[:2]), True))
    else:
        sliced = (BatchLastPool if on_cpu else SlicedPool)(**dataclasses.asdict(pool))
        steps.append(Step(name, sliced, on_cpu, own_rule=True))
    steps += delayed


def _commutes_with_maximum(layer: Layer) -> bool:
    return type(layer) is Bias or (type(layer) is Activation and ACTIVATIONS[layer.kind].monotonic)


def _with_layout_swaps(steps: list[Step]) -> tuple[Step, ...]:
    swap = Step("", SwapLayout())
    result: list[Step] = []
    batch_last = False
    for step in steps:
        result += [step] if step.batch_last == batch_last else [swap, step]
        batch_last = step.batch_last
    return (*result, swap) if batch_last else tuple(result)
