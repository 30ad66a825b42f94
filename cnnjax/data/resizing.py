"""A picture at a network's shape."""

import io
import math

import numpy as np
from PIL import Image, ImageCms

from cnnjax.data.preparation import Preparation
from cnnjax.errors import CnnjaxError


def _centre(size: tuple[int, int], preparation: Preparation) -> tuple[float, float, float, float]:
    """The box that is left by resizing to cover the shape, then cropping, as torchvision rounds."""
    (width, height), (rows, columns, _) = size, preparation.shape
    across, down = (math.floor(side / preparation.crop_share) for side in (columns, rows))
    across, down = max(across, down * width // height), max(down, across * height // width)
    left, top = round((across - columns) / 2), round((down - rows) / 2)
    return (
        *(left * width / across, top * height / down),
        *((left + columns) * width / across, (top + rows) * height / down),
    )


def _resized(image: Image.Image, preparation: Preparation) -> Image.Image:
    size, box = preparation.shape[1::-1], None
    if preparation.fit == "crop":
        box = _centre(image.size, preparation)
    elif preparation.fit == "pad":
        factor = min(size[0] / image.width, size[1] / image.height)
        size = tuple(max(1, round(side * factor)) for side in image.size)
    resample = Image.Resampling[preparation.resample.upper()]
    gap = 3.0 if preparation.resample == "bilinear" else None
    return image.resize((size[0], size[1]), resample, box, gap)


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
    """An `opaque` image as uint8 of the shape. Padding is black."""
    height, width, channels = preparation.shape
    if channels not in (1, 3):
        raise CnnjaxError(f"pictures have 1 or 3 channels, so they cannot be made into {channels}")
    image = in_srgb(_resized(image, preparation), profile).convert("L" if channels == 1 else "RGB")
    if preparation.fit == "pad":
        left, top = -((width - image.width) // 2), -((height - image.height) // 2)
        image = image.crop((left, top, left + width, top + height))
    return np.asarray(image).reshape(preparation.shape)


def from_array(image: np.ndarray) -> Image.Image:
    """From uint8 (H, W, C)."""
    return opaque(Image.fromarray(image[..., 0] if image.shape[2] == 1 else image))
