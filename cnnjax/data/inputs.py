"""Whatever a user gives a model, as its uint8 input."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from cnnjax.data.arrays import USUAL, check_one_scale, pixels
from cnnjax.data.decoding import decode_files
from cnnjax.data.finding import expand
from cnnjax.data.pictures import as_viewed
from cnnjax.data.preparation import Preparation
from cnnjax.data.stored import Stored, as_array
from cnnjax.geometry import Shape


def image_blocks(images: Any, preparation: Preparation) -> Iterator[np.ndarray]:
    """Files, their bytes, folders, Pillow images or an array of images, as uint8 (N, H, W, C)."""
    images = [images] if isinstance(images, str | os.PathLike | bytes | Image.Image) else images
    scale = preparation.scale

    def are(kind: Any) -> bool:
        return isinstance(images, Sequence) and all(isinstance(image, kind) for image in images)

    if are(str | os.PathLike) or are(bytes):
        files = images if are(bytes) else expand(images)
        return (decoded.block.pixels for decoded in decode_files(files, preparation))
    if are(Image.Image):
        return (as_viewed(image, scale).at(preparation)[None] for image in images)
    array = as_array("the array", images)
    array = array[None] if _is_one_image(array.shape, preparation.shape) else array
    if not scale or scale in USUAL:
        check_one_scale(array)
    return (prepared for _, _, prepared in pixels(Stored.of("the array", array), preparation))


def _is_one_image(given: Shape, shape: Shape) -> bool:
    if given in (shape, shape[:2]) or (given == (shape[2], *shape[:2]) and shape[2] > 1):
        return True
    return len(given) == 3 and given[2] in (1, 3) and shape[1] > 3


def as_images(images: Any, like: Shape | Preparation) -> np.ndarray:
    preparation = like if isinstance(like, Preparation) else Preparation(like)
    nothing = np.zeros((0, *preparation.shape), np.uint8)
    return np.concatenate([nothing, *image_blocks(images, preparation)])
