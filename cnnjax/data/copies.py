"""Find pictures that were saved again or resized, in near-linear time.

Each picture becomes a thumbnail. Random trees gather similar thumbnails into small leaves, and
each is compared with its nearest in a leaf, against a tolerance that follows its contrast.
"""

import functools
import math

import numpy as np

from cnnjax.data.identity import components, first_alike, joined

SIDE, COARSE = 16, 4
BRIGHTNESS, COLOUR, SIZE = slice(SIDE**2), slice(SIDE**2, -1), -1
THUMBNAIL_BYTES = SIDE**2 + 2 * COARSE**2 + 1
"""Brightness at the full side, two planes of colour at the coarse one, and the shorter side."""
TREES, LEAF = 6, 64
TOLERANCE, WORST_PIXEL, ROUNDING = 0.05, 4, 0.4
"""Copies differ by at most this share of their deviation, root mean square, and no pixel by
more than so many times that. Rounding alone is allowed this many levels."""
COLOUR_TOLERANCE = 5
SMALL_SIDE = 48
"""Resizing from or to less than this blurs even the thumbnail, so the tolerance is doubled."""
MOST_VERSIONS, BURST_SHARE = 32, 1 / 3
"""More near-identical pictures than this are a burst, if they have one label and are at most this
share of its images. Otherwise they are a fixed camera's scene, which every split needs."""
TO_YCC = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], "f4")


@functools.lru_cache(256)
def _shrinking(size: int, to: int) -> np.ndarray:
    """The (to, size) matrix of a bilinear resize along one axis, as Pillow does it."""
    step = size / to
    offsets = (np.arange(size) + 0.5) - step * (np.arange(to)[:, None] + 0.5)
    weights = np.maximum(1 - np.abs(offsets) / max(step, 1), 0)
    return (weights / weights.sum(1, keepdims=True)).astype("f4")


def _shrunk(planes: np.ndarray, side: int) -> np.ndarray:
    """(..., H, W) as (..., side, side). One large product would set BLAS's threads spinning."""
    height, width = planes.shape[-2:]
    return _shrinking(height, side) @ planes @ _shrinking(width, side).T.copy()


def thumbnails(images: np.ndarray, sides: np.ndarray | None = None) -> np.ndarray:
    """uint8 (N, H, W, C) as (N, THUMBNAIL_BYTES). `sides` are from before any resizing."""
    result = np.full((len(images), THUMBNAIL_BYTES), 128, np.uint8)
    result[:, SIZE] = np.minimum(min(images.shape[1:3]) if sides is None else sides, 255)
    for some in slices(len(images), max(1, (1 << 20) // math.prod(images.shape[1:]))):
        small = _shrunk(np.moveaxis(images[some], 3, 1).astype("f4", order="C"), SIDE)
        if images.shape[3] == 3:
            small = (TO_YCC @ small.reshape(-1, 3, SIDE**2)).reshape(small.shape)
            colour = _shrunk(small[:, 1:], COARSE).reshape(-1, 2 * COARSE**2)
            result[some, COLOUR], small = np.rint(colour + 128).clip(0, 255), small[:, :1]
        result[some, BRIGHTNESS] = np.rint(small.mean(1)).reshape(-1, SIDE**2)
    return result


def find_copies(small: np.ndarray, labels: np.ndarray, *hashes: np.ndarray) -> np.ndarray:
    """For each thumbnail, the index of the first that shows the same picture or shares a hash."""
    exact = joined(*hashes)
    distinct = np.flatnonzero(exact == np.arange(len(exact)))
    small = small[distinct]
    most_allowed = 128 * TOLERANCE * (2 if np.ptp(small[:, SIZE]) else 1)
    left, right = _neighbours(_features(small), most_allowed)
    same = np.concatenate([_same(small[left[s]], small[right[s]]) for s in slices(len(left))])
    near = components(len(distinct), left[same], right[same])
    cluster = distinct[near][np.searchsorted(distinct, exact)]
    many = np.bincount(cluster[distinct])[cluster] > MOST_VERSIONS
    mixed = np.bincount(cluster, labels != labels[cluster])[cluster] > 0
    large = np.bincount(cluster)[cluster] > BURST_SHARE * np.bincount(labels)[labels]
    return first_alike(np.where(many & (mixed | large), exact, cluster))


def slices(count: int, step: int = 4096) -> list[slice]:
    return [slice(start, start + step) for start in range(0, max(count, 1), step)]


def _features(small: np.ndarray) -> np.ndarray:
    """The low frequencies, which saving and resizing change least."""
    planes = small[:, BRIGHTNESS].reshape(-1, SIDE, SIDE)
    brightness = [_shrunk(planes[s].astype("f4"), 6).reshape(-1, 36) for s in slices(len(small))]
    colour = small[:, COLOUR].reshape(len(small), 2, -1).mean(2, dtype="f4")
    features = np.hstack([np.concatenate(brightness), colour])
    return features - features.mean(0)


def _neighbours(features: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of indices: in each tree, every point and the nearest before it in its leaf,
    if they are within `reach`, root mean square."""
    count, rng = len(features), np.random.default_rng(0)
    depth = math.ceil(math.log2(count / LEAF)) if count > 4 * LEAF else 0
    size = math.ceil(count / 2**depth)
    later = np.triu(np.full((size, size), np.inf, "f4"))
    pairs = []
    for _ in range(TREES if depth else 1):
        leaves = np.resize(rng.permutation(count), (1, size << depth))
        for direction in rng.standard_normal((depth, features.shape[1]), "f4"):
            heights = np.einsum("pf,f->p", features, direction)
            half = leaves.shape[1] // 2
            order = np.argpartition(heights[leaves], half, axis=1)
            leaves = np.take_along_axis(leaves, order, 1).reshape(-1, half)
        for some in slices(len(leaves), 64):
            points = features[leaves[some]]
            points -= points[:, :1].copy()  # small numbers keep float32's distances exact enough
            distances = points @ (-2 * points).transpose(0, 2, 1).copy()
            distances += np.einsum("lpf,lpf->lp", points, points)[:, None]
            distances += later
            nearest = np.take_along_axis(leaves[some], distances.argmin(2), 1)
            ends = leaves[some].ravel(), nearest.ravel()
            gaps = features[ends[0]] - features[ends[1]]
            close = np.einsum("pf,pf->p", gaps, gaps) < features.shape[1] * reach**2
            pairs.append((np.maximum(*ends) * count + np.minimum(*ends))[close])
    left, right = np.divmod(np.unique(np.concatenate(pairs)), count)
    return left[left != right], right[left != right]


def _same(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    sizes = left[:, SIZE], right[:, SIZE]
    blurred = (sizes[0] != sizes[1]) & (np.minimum(*sizes) < SMALL_SIDE)
    one, other = (side[:, BRIGHTNESS].astype("f4") for side in (left, right))
    gaps = one - other
    gaps[blurred] = _beyond_blur(gaps[blurred], (one + other)[blurred])
    allowed = (1 + blurred) * TOLERANCE * np.maximum(one.std(1), other.std(1)) + ROUNDING
    colour = np.abs(left[:, COLOUR].astype("f4") - right[:, COLOUR])
    return (
        (np.sqrt((gaps**2).mean(1)) <= allowed)
        & (np.abs(gaps).max(1) <= WORST_PIXEL * allowed)
        & (colour.max(1) <= COLOUR_TOLERANCE + allowed)
    )


def _beyond_blur(gaps: np.ndarray, pictures: np.ndarray) -> np.ndarray:
    """Blur adds a multiple of a picture's Laplacian. This is what no such multiple explains."""
    p = np.pad(pictures.reshape(-1, SIDE, SIDE), ((0, 0), (1, 1), (1, 1)), "edge")
    around = p[:, 2:, 1:-1] + p[:, :-2, 1:-1] + p[:, 1:-1, 2:] + p[:, 1:-1, :-2]
    laplacian = around.reshape(pictures.shape) - 4 * pictures
    multiple = (gaps * laplacian).sum(1) / ((laplacian**2).sum(1) + 1)
    return gaps - multiple[:, None] * laplacian
