"""A picture at a network's shape."""

import io
import math

import numpy as np
from PIL import Image, ImageCms

from cnnjax.data.preparation import Preparation
from cnnjax.errors import CnnjaxError

LONGEST_RATIO = 50
"""Before cropping, a longer strip is cut to this, or resizing it could fill the memory."""


def _resized(image: Image.Image, preparation: Preparation) -> Image.Image:
    """To the shape, or to cover it, or to lie within it. The rounding is torchvision's."""
    rows, columns, _ = preparation.shape
    if preparation.fit == "crop":
        longest = LONGEST_RATIO * min(image.size)
        image = _middle(image, min(image.width, longest), min(image.height, longest))
        across, down = (math.floor(side / preparation.crop_share) for side in (columns, rows))
        columns = max(across, down * image.width // image.height)
        rows = max(down, across * image.height // image.width)
    elif preparation.fit == "pad":
        factor = min(columns / image.width, rows / image.height)
        columns, rows = (max(1, round(side * factor)) for side in image.size)
    resample = Image.Resampling[preparation.resample.upper()]
    gap = 3.0 if preparation.resample == "bilinear" else None
    return image.resize((columns, rows), resample, reducing_gap=gap)


def _middle(image: Image.Image, width: int, height: int) -> Image.Image:
    """Cropped to this size, or padded with black."""
    if image.size == (width, height):
        return image
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))


def in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if not profile:
        return image
    try:
        srgb = ImageCms.createProfile("sRGB")
        return (
            ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        )
    except ImageCms.PyCMSError:  # viewers ignore a broken profile too
        return image


def opaque(image: Image.Image) -> Image.Image:
    """Any 8-bit mode as L, RGB or CMYK. Transparency shows white."""
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"  # as its profile expects
        return Image.alpha_composite(paper, image.convert("RGBA")).convert(mode)
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def fit(image: Image.Image, preparation: Preparation, profile: bytes | None = None) -> np.ndarray:
    """An `opaque` image as uint8 of the shape."""
    height, width, channels = preparation.shape
    if channels not in (1, 3):
        raise CnnjaxError(f"pictures have 1 or 3 channels, so they cannot be made into {channels}")
    image = in_srgb(_resized(image, preparation), profile).convert("L" if channels == 1 else "RGB")
    return np.asarray(_middle(image, width, height)).reshape(preparation.shape)


def from_array(image: np.ndarray) -> Image.Image:
    """From uint8 (H, W, C)."""
    return opaque(Image.fromarray(image[..., 0] if image.shape[2] == 1 else image))
