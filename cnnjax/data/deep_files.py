"""Image files of more than 8 bits. Pillow would clip them to white, or drop their low byte."""

import io
import re
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from cnnjax.data.depth import BYTE, UNIT, WORD, Scale, check_units, eight_bits


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def is_deep_colour(image: Image.Image) -> bool:
    """Only an image that is not yet loaded can tell."""
    tiles = getattr(image, "tile", ())
    return bool(tiles and re.fullmatch("RGB[AX]?;16[BLN]", _raw_mode(tiles[0])))


def is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I") or is_deep_colour(image)


def _low_bytes(image: Any) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour. Told the other byte order, it keeps the low."""
    image.fp.seek(0)
    with Image.open(io.BytesIO(image.fp.read()), formats=[image.format]) as again:
        for index, tile in enumerate(again.tile):
            mode = _raw_mode(tile)
            other = mode[:-1] + ("L" if mode.endswith("B") else "B")
            args = (other, *tile.args[1:]) if isinstance(tile.args, tuple) else other
            again.tile[index] = tile._replace(args=args)
        return np.asarray(again)


def deep_values(image: Image.Image) -> np.ndarray:
    """(H, W), or (H, W, C) for colour, in the file's own units."""
    if is_deep_colour(image):
        low = _low_bytes(image)
        return np.asarray(image).astype(np.uint16) << 8 | low
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    if image.mode == "I" and tags and tags.get(ExifTags.Base.SampleFormat, (1,)) == (1,):
        return values.view(np.uint32)  # Pillow reads these unsigned integers as signed
    return values


def _usual_scale(image: Image.Image, values: np.ndarray) -> Scale:
    """Floats and 32-bit integers state no range, so the first usual one that fits is taken."""
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return 0, 2 ** getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    low, high = float(values.min()), float(values.max())
    if image.mode == "F" and low > -0.1 and high < 2:
        return UNIT
    if low < 0:
        return low, high
    return next((scale for scale in (BYTE, WORD) if high <= scale[1]), (0, high))


def shallow(image: Image.Image, scale: Scale | None) -> Image.Image:
    """A deep image in 8 bits: by the set's scale or, for a model that has none, by its type."""
    values = deep_values(image)
    if scale:
        check_units("the image", [np.atleast_3d(values)[..., :3]], values.dtype, scale)
    if values.ndim == 3:
        levels = (values >> 8).astype(np.uint8)
        if scale:
            levels[..., :3] = eight_bits(values[..., :3], scale)
    elif scale:
        levels = eight_bits(values, scale)
    else:
        values = np.nan_to_num(values)
        levels = eight_bits(values, _usual_scale(image, values))
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:
        levels = 255 - levels  # in this TIFF, zero is white
    if (key := image.info.get("transparency")) is not None:
        levels[(np.atleast_3d(values) == key).all(2)] = 255
    return Image.fromarray(levels)
