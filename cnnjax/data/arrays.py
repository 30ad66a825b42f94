"""Arrays of images, in memory or in a file, as uint8 (N, H, W, C)."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from cnnjax.data.cache import Supply
from cnnjax.data.labels import flat_labels, number_classes
from cnnjax.data.pictures import fit_array
from cnnjax.errors import CnnjaxError
from cnnjax.geometry import Shape, dimensions

BLOCK_BYTES = 16 << 20


def as_array(name: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:
        raise CnnjaxError(f"{name} holds images of different sizes") from None


@dataclass(frozen=True)
class Stored:
    """An array that can be read in blocks of rows, any number of times."""

    name: str
    shape: Shape
    dtype: np.dtype
    blocks: Callable[[], Iterator[np.ndarray]]

    @classmethod
    def of(cls, name: str, values: Any) -> "Stored":
        array = as_array(name, values)
        return cls(name, array.shape, array.dtype, lambda: iter([array]))

    @classmethod
    def in_file(
        cls,
        name: str,
        shape: Shape,
        dtype: np.dtype,
        open_body: Callable[[], AbstractContextManager[IO[bytes]]],
    ) -> "Stored":
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        step = max(1, BLOCK_BYTES // max(row_bytes, 1))

        def blocks() -> Iterator[np.ndarray]:
            with open_body() as file:
                for start in range(0, shape[0], step):
                    rows = min(step, shape[0] - start)
                    content = file.read(rows * row_bytes)
                    if len(content) < rows * row_bytes:
                        raise CnnjaxError(f"{name} is cut short: it promises {dimensions(shape)}")
                    yield np.frombuffer(content, dtype).reshape(rows, *shape[1:])
                if file.read(1):
                    raise CnnjaxError(f"{name} holds more than its {dimensions(shape)} values")

        return cls(name, shape, dtype, blocks)

    def read(self) -> np.ndarray:
        return np.concatenate([np.zeros((0, *self.shape[1:]), self.dtype), *self.blocks()])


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


def _scale(stored: Stored) -> int:
    """What brings the values to the range of 0 to 255."""
    if stored.dtype.kind not in "biuf":
        raise CnnjaxError(f"{stored.name} holds {stored.dtype} values, not pixels")
    if stored.dtype == np.uint8 or not stored.shape[0]:
        return 1
    extremes = np.array([(block.min(), block.max()) for block in stored.blocks()], np.float64)
    low, high = extremes.min(), extremes.max()
    if np.isnan(extremes).any():
        raise CnnjaxError(f"{stored.name} has pixels that are not numbers")
    if not (low > -1e-3 and high < 255.5):
        raise CnnjaxError(
            f"{stored.name} has values from {low:g} to {high:g}, so black and white are unclear: "
            "scale them to 0…1 or 0…255"
        )
    if stored.dtype.kind == "f" and 1.001 < high < 2:
        raise CnnjaxError(f"{stored.name} reaches {high:g}: clip it to 0…1, or save it as uint8")
    return 255 if stored.dtype.kind in "bf" and high <= 1.001 else 1


def check_one_scale(images: np.ndarray) -> None:
    """An image's answer must not depend on its neighbours, which decide the scale of floats."""
    if images.dtype.kind == "f" and images.size and images.max() >= 2:
        peaks = images.reshape(len(images), -1).max(1)
        if (dark := np.flatnonzero((peaks > 0) & (peaks <= 1.001))).size:
            raise CnnjaxError(
                f"image {dark[0]} runs from 0 to 1 and others to 255; make them alike"
            )


def pixels(stored: Stored, shape: Shape, scale: int | None = None) -> Iterator[np.ndarray]:
    own, channels_first = _image_shape(stored, shape)
    scale = scale or _scale(stored)
    if own != shape and own[2] > 4:
        raise CnnjaxError(f"cannot turn {dimensions(own)} images into {dimensions(shape)}")
    for block in stored.blocks():
        block = np.moveaxis(block, 1, -1) if channels_first else block.reshape(-1, *own)
        if block.dtype != np.uint8:
            block = np.rint(block * np.float32(scale)).clip(0, 255).astype(np.uint8)
        if own == shape:
            yield block
            continue
        step = max(1, BLOCK_BYTES // math.prod(shape))
        for start in range(0, len(block), step):
            yield np.stack([fit_array(image, shape) for image in block[start : start + step]])


def supply_arrays(splits: Mapping[str, tuple[Stored, Any]], shape: Shape | None) -> Supply:
    """From each split's images and labels."""
    labels = {}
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
    scales = [_scale(images) for images in stored]
    if len({scale for scale, s in zip(scales, stored, strict=True) if s.dtype.kind == "f"}) > 1:
        raise CnnjaxError("some splits' pixels run from 0 to 1 and others' to 255; make them alike")
    final = shape or own
    blocks = (
        block
        for images, scale in zip(stored, scales, strict=True)
        for block in pixels(images, final, scale)
    )
    return Supply(final, *number_classes(labels), blocks)
