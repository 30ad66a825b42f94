"""Arrays of images, in memory or in a file, as uint8 (N, H, W, C)."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cnnjax.data import depth
from cnnjax.data.cache import Supply
from cnnjax.data.copies import thumbnails
from cnnjax.data.identity import Block, row_ids
from cnnjax.data.labels import flat_labels, number_classes
from cnnjax.data.preparation import Preparation, Request
from cnnjax.data.resizing import fit, from_array
from cnnjax.data.stored import Stored
from cnnjax.errors import CnnjaxError
from cnnjax.geometry import Shape, dimensions

USUAL = depth.UNIT, depth.BYTE
"""With either of these scales, or none, an array may be in either."""
VALUES_AT_ONCE = 2 << 20


def _image_shape(stored: Stored, wanted: Shape | None) -> tuple[Shape, bool]:
    """One image's (H, W, C), and whether the array has its channels first."""
    each = stored.shape[1:]
    if len(each) == 1 and wanted and math.prod(wanted) == each[0]:
        return wanted, False
    if len(each) == 2 and all(each):
        return (*each, 1), False
    if len(each) == 3 and all(each):
        channels_first = each[0] in (1, 3) and each[2] > 4 and each != wanted
        return ((*each[1:], each[0]) if channels_first else each), channels_first
    raise CnnjaxError(
        f"{stored.name} has the shape {stored.shape}; images are (N, H, W) or (N, H, W, C), "
        "and flat rows need data.shape=[H,W,C]"
    )


def _extremes(stored: Stored) -> tuple[float, float]:
    if stored.dtype.kind not in "biuf":
        raise CnnjaxError(f"{stored.name} holds {stored.dtype} values, not pixels")
    if stored.dtype == np.uint8 or not stored.shape[0]:
        return depth.BYTE
    extremes = np.array([(block.min(), block.max()) for block in stored.blocks()], np.float64)
    if not np.isfinite(extremes).all():
        raise CnnjaxError(f"{stored.name} has pixels that are not numbers")
    return extremes.min(), extremes.max()


def _usual_scale(stored: Stored) -> depth.Scale | None:
    """0 to 1 or 0 to 255, if the values are plainly in one of them."""
    low, high = _extremes(stored)
    if low <= -1e-3 or high >= 255.5 or (stored.dtype.kind == "f" and 1.001 < high < 2):
        return None
    return depth.UNIT if stored.dtype.kind in "bf" and high <= 1.001 else depth.BYTE


def _fit_scale(splits: Sequence[Stored]) -> depth.Scale | None:
    """From the first split, which is the training one. None where the usual ranges serve."""
    usual = [_usual_scale(stored) for stored in splits]
    floats = {scale for scale, s in zip(usual, splits, strict=True) if s.dtype.kind == "f"}
    if floats == set(USUAL):
        raise CnnjaxError("some splits' pixels run from 0 to 1 and others' to 255; make them alike")
    if not (deep := [stored for stored in splits if stored.dtype not in (np.uint8, bool)]):
        return None
    first = depth.sampled(deep[0].blocks(), 1 << 16)
    scale = depth.fit_scale(first)
    if scale in USUAL:
        return None if all(usual) else (float(first.min()), float(first.max()))
    return scale


def check_one_scale(images: np.ndarray) -> None:
    """An image's answer must not depend on its neighbours, which decide the scale of floats."""
    if images.dtype.kind == "f" and images.size and images.max() >= 2:
        peaks = images.reshape(len(images), -1).max(1)
        if (dark := np.flatnonzero((peaks > 0) & (peaks <= 1.001))).size:
            raise CnnjaxError(
                f"image {dark[0]} runs from 0 to 1 and others to 255; make them alike"
            )


def _scale_of(stored: Stored, scale: depth.Scale | None) -> depth.Scale:
    usual = _usual_scale(stored)
    if usual and (not scale or scale in USUAL or stored.dtype == bool):
        return usual
    if not scale:
        raise CnnjaxError(
            "{} has values from {:g} to {:g}, so black and white are unclear: ".format(
                stored.name, *_extremes(stored)
            )
            + "scale them to 0…1 or 0…255"
        )
    if stored.dtype != np.uint8:
        depth.check_units(stored.name, stored.blocks(), stored.dtype, scale)
    return scale


def pixels(stored: Stored, preparation: Preparation) -> Iterator[tuple[np.ndarray, ...]]:
    """Blocks of images: as they are stored, in 8 bits, and prepared."""
    shape = preparation.shape
    own, channels_first = _image_shape(stored, shape)
    scale, as_is = _scale_of(stored, preparation.scale), own == shape
    if not as_is and own[2] > 4:
        raise CnnjaxError(f"cannot turn {dimensions(own)} images into {dimensions(shape)}")
    step = max(1, VALUES_AT_ONCE // max(math.prod(own), math.prod(shape)))
    for block in stored.blocks():
        block = np.moveaxis(block, 1, -1) if channels_first else block.reshape(-1, *own)
        if as_is and block.dtype == np.uint8:
            yield block, block, block
            continue
        for raw in np.split(block, range(step, len(block), step)) if len(block) else ():
            levels = raw if raw.dtype == np.uint8 else _levels(raw, scale)
            resized = (
                levels if as_is else np.stack([fit(from_array(i), preparation) for i in levels])
            )
            yield raw, levels, resized


def _levels(values: np.ndarray, scale: depth.Scale) -> np.ndarray:
    if scale in USUAL:  # in the array's own precision, which is quicker
        return np.rint(values * np.float32(255 / scale[1])).clip(0, 255).astype(np.uint8)
    return depth.eight_bits(values, scale)


def identified(stored: Stored, preparation: Preparation) -> Iterator[Block]:
    for raw, levels, prepared in pixels(stored, preparation):
        ids = row_ids(raw)
        yield Block(
            prepared, ids, ids if prepared is raw else row_ids(prepared), thumbnails(levels)
        )


def supply_arrays(splits: Mapping[str, tuple[Stored, Any]], request: Request) -> Supply:
    """From each split's images and labels."""
    labels, shape = {}, request.shape
    for split, (images, values) in splits.items():
        own = _image_shape(images, shape)[0]
        labels[split] = flat_labels(values, f"the labels of {images.name}")
        if len(labels[split]) != images.shape[0]:
            raise CnnjaxError(
                f"{images.name} has {images.shape[0]:,} images but {len(labels[split]):,} labels"
            )
    labels = {split: values for split, values in labels.items() if len(values)}
    stored = [splits[split][0] for split in labels]
    if not stored:
        raise CnnjaxError("the data has no images")
    if shape is None and any(_image_shape(images, None)[0] != own for images in stored):
        raise CnnjaxError("the splits' images differ in shape; choose one with data.shape=[H,W,C]")
    if stored[0].dtype.kind in "iu" and all(block.max() <= 1 for block in stored[0].blocks()):
        raise CnnjaxError(
            f"{stored[0].name} holds only the integers 0 and 1, which is all black on the scale "
            "of 0 to 255: save it as bool or float"
        )
    preparation = request.settle(own, lambda: _fit_scale(stored))
    blocks = (block for images in stored for block in identified(images, preparation))
    return Supply(preparation, *number_classes(labels), blocks)
