"""Sixteen bytes for each picture, by which a model knows a set that was converted or resized.

A sketch is too coarse to tell one copy from a lookalike. So matches count only where there are
far more of them than the training pictures have among themselves.
"""

import numpy as np

from cnnjax.data.copies import BRIGHTNESS, SIDE, slices

BITS, MOST_DIFFERING = 128, 10
NEIGHBOURS = 4
"""How many are compared on each side, in each of the orders in which sketches are sorted."""
LEAST_SHARE = 0.1


def sketches(thumbnails: np.ndarray) -> np.ndarray:
    """(N, 2) uint64: the signs of the lowest frequencies of a cosine transform."""
    steps = np.arange(SIDE)
    waves = np.cos(np.pi * steps[:, None] * (steps + 0.5) / SIDE).astype("f4")
    lowest = np.argsort(np.add.outer(steps**2, steps**2), axis=None, kind="stable")[1 : BITS + 1]
    planes = thumbnails[:, BRIGHTNESS].reshape(-1, SIDE, SIDE)
    spectra = (waves @ planes[some].astype("f4") @ waves.T.copy() for some in slices(len(planes)))
    signs = np.concatenate([each.reshape(-1, SIDE**2)[:, lowest] > 0.01 for each in spectra])
    return np.ascontiguousarray(np.packbits(signs, axis=1)).view("<u8")


def _near(asked: np.ndarray, known: np.ndarray, least: int = 0) -> np.ndarray:
    """Whether each has a known sketch that differs in few bits, but in at least `least`."""
    near = np.zeros(len(asked), bool)
    for start in range(BITS // 8):
        keys, asked_keys = (
            np.roll(each.view(np.uint8), -start, 1).view(">u8")[:, 0] for each in (known, asked)
        )
        order = np.argsort(keys)
        places = np.searchsorted(keys[order], asked_keys)
        for offset in range(-NEIGHBOURS, NEIGHBOURS + 1):
            others = known[order[(places + offset) % len(order)]]
            differing = np.bitwise_count(asked ^ others).sum(1)
            near |= (least <= differing) & (differing <= MOST_DIFFERING)
    return near


def converted(asked: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Whether each sketch is of a known picture, if a good share of them are."""
    if not len(asked) or (near := _near(asked, known)).mean() < LEAST_SHARE:
        return np.zeros(len(asked), bool)
    distinct = np.unique(known, axis=0)
    alone = len(distinct) / len(known) * (1 - _near(distinct, distinct, least=1).mean())
    return near & (near.mean() >= LEAST_SHARE + 2 * (1 - alone))
