"""Values deeper than 8 bits: one scale for a whole set, and 8 bits by that scale."""

import math
from collections.abc import Iterable

import numpy as np

from cnnjax.errors import CnnjaxError

Scale = tuple[float, float]
"""The values that become black and white."""
UNIT: Scale = (0.0, 1.0)
BYTE: Scale = (0.0, 255.0)
WORD: Scale = (0.0, 65535.0)
TAIL, REACH = 0.005, 3
"""Hot pixels and no-data markers must not flatten the rest. So a scale reaches past all but this
share of the values by at most so many times their spread."""


def sampled(blocks: Iterable[np.ndarray], each: int) -> np.ndarray:
    """Of every block, about `each` finite values, and its extremes."""
    found, rng = [np.zeros(0)], np.random.default_rng(0)
    for block in blocks:
        values = block.reshape(-1)
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            values = values[finite]
        if values.size > each:
            picked = values[rng.integers(values.size, size=each)]
            values = np.append(picked, [values.min(), values.max()])
        found.append(values.astype(np.float64))
    return np.concatenate(found)


def fit_scale(values: np.ndarray) -> Scale:
    """A usual range where that loses little or nothing, or else the range of the values."""
    if not values.size:
        return UNIT
    low, high = float(values.min()), float(values.max())
    first, last = np.quantile(values, [TAIL, 1 - TAIL], method="nearest").tolist()
    if spread := last - first:
        low, high = max(low, first - REACH * spread), min(high, last + REACH * spread)
    for _, top in UNIT, BYTE, WORD:
        if values.min() > -top / 1000 and values.max() < top * 1.001:
            levels = values * (255 / top)
            was_8_bit = np.ptp(levels) > 0.9 and np.abs(levels - np.rint(levels)).max() < 0.1
            if was_8_bit or high - low >= top / 4:
                return 0.0, top
    return low, high if high > low else low + max(1, math.ulp(low))


class OtherUnits(CnnjaxError):
    """Values that a scale would turn black or white."""


def check_units(name: str, blocks: Iterable[np.ndarray], dtype: np.dtype, scale: Scale) -> None:
    """Refuse values that must be in other units than those that the scale was fitted on."""
    values, (low, high) = sampled(blocks, 4096), scale
    margin = REACH * (high - low)
    outside = values[(values < low - margin) | (values > high + margin)]
    clipped = outside.size > values.size / 10 and np.ptp(outside) > 0  # one value marks no data
    fractions = dtype.kind == "f" and 0 < np.abs(values).max(initial=0) <= 1.001
    if clipped or (fractions and max(high, -low) > 100):
        raise OtherUnits(
            f"{name} is on another scale ({values.min():g} to {values.max():g}) than the training "
            f"images ({low:g} to {high:g}); convert it to their units"
        )


def eight_bits(values: np.ndarray, scale: Scale) -> np.ndarray:
    low, high = scale
    levels = (values.astype(np.float64) - low) * 255 / ((high - low) or 1)
    return np.rint(np.nan_to_num(levels, copy=False)).clip(0, 255).astype(np.uint8)
