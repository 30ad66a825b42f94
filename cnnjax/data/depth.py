"""Values deeper than 8 bits: one scale for a whole set, and 8 bits by that scale."""

import math
from collections.abc import Iterable

import numpy as np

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


def is_far_outside(values: np.ndarray, scale: Scale) -> bool:
    """Whether these values must be in other units than those that the scale was fitted on."""
    low, high = scale
    margin = REACH * (high - low)
    outside = (values < low - margin) | (values > high + margin)
    return bool(values.size and outside.mean() > 0.1)


def eight_bits(values: np.ndarray, scale: Scale) -> np.ndarray:
    low, high = scale
    levels = (values.astype(np.float64) - low) * 255 / ((high - low) or 1)
    return np.rint(np.nan_to_num(levels, copy=False)).clip(0, 255).astype(np.uint8)
