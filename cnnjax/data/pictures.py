"""One image file as the picture that a viewer shows, at a given shape."""

import io
import struct
from pathlib import Path
from typing import cast

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageCms, ImageFile

from cnnjax.errors import CnnjaxError
from cnnjax.geometry import Shape

FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
# Files of the last three kinds cannot be read, but are reported instead of silently left out.
SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "jpg jpeg jpe jfif png bmp webp tif tiff gif pbm pgm ppm avif heic heif".split()  # noqa: SIM905
)
UNREADABLE = (
    *(OSError, ValueError, SyntaxError, EOFError, TypeError),
    *(struct.error, Image.DecompressionBombError),
)
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. Pillow's exif_transpose rewrites all the tags, and fails on odd ones."""


def open_picture(source: str | io.BytesIO) -> Image.Image:
    return Image.open(source, formats=FORMATS)


def is_grey(image: Image.Image) -> bool:
    if image.mode == "P":
        return not np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any()
    return Image.getmodebase(image.mode) == "L"


def _orientation(image: Image.Image) -> int:
    """Pillow's TIFF reader has already applied it."""
    return 1 if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation, 1)


def upright_size(image: Image.Image) -> tuple[int, int]:
    """(height, width) as a viewer shows it."""
    return image.size if _orientation(image) in (5, 6, 7, 8) else image.size[::-1]


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images to white.

    Floats and 32-bit integers state no range, so the first usual one that fits is taken.
    """
    values, tags = np.nan_to_num(np.asarray(image, np.float64)), getattr(image, "tag_v2", {})
    if image.mode == "I" and tags and tags.get(ExifTags.Base.SampleFormat, (1,)) == (1,):
        values %= 2**32  # Pillow reads these unsigned integers as signed
    low, high = values.min(), values.max()
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        low, high = 0, 2 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    elif image.mode == "F" and low > -0.1 and high < 2:
        low, high = 0, 1
    elif low >= 0:
        low, high = 0, next((top for top in (255, 65535) if high <= top), high)
    scaled = np.rint((values - low) * 255 / ((high - low) or 1)).clip(0, 255)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
        scaled = 255 - scaled  # in this TIFF, zero is white
    scaled[values == image.info.get("transparency", np.nan)] = 255
    return Image.fromarray(scaled.astype(np.uint8))


def _scale_colour_key(image: Image.Image) -> None:
    """Pillow brings a 16-bit colour PNG's pixels to eight bits, but not its transparent colour."""
    if image.format == "PNG" and (key := image.info.get("transparency")) is not None:
        tiles = cast(ImageFile.ImageFile, image).tile
        if any(tile.args == "RGB;16B" for tile in tiles):
            image.info["transparency"] = tuple(value >> 8 for value in key)


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if not profile or image.mode not in ("L", "RGB", "CMYK"):
        return image
    try:
        srgb = ImageCms.createProfile("sRGB")
        return (
            ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        )
    except ImageCms.PyCMSError:  # viewers ignore a broken profile too
        return image


def fit(image: Image.Image, shape: Shape) -> np.ndarray:
    """Any mode and size as uint8 of `shape`. Transparency shows white; sizes are stretched."""
    height, width, channels = shape
    if channels not in (1, 3):
        raise CnnjaxError(f"pictures have 1 or 3 channels, so they cannot be made into {channels}")
    profile = image.info.get("icc_profile")
    if image.mode == "F" or image.mode.startswith("I"):
        image = _eight_bits(image)
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        opaque = "L" if Image.getmodebase(image.mode) == "L" else "RGB"  # as its profile expects
        image = Image.alpha_composite(paper, image.convert("RGBA")).convert(opaque)
    if image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("RGB")
    image = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3.0)
    image = _in_srgb(image, profile).convert("L" if channels == 1 else "RGB")
    return np.asarray(image).reshape(shape)


def fit_array(image: np.ndarray, shape: Shape) -> np.ndarray:
    return fit(Image.fromarray(image[..., 0] if image.shape[2] == 1 else image), shape)


def as_viewed(image: Image.Image, shape: Shape) -> np.ndarray:
    turn = TURNS.get(_orientation(image))
    return fit(image if turn is None else image.transpose(turn), shape)


def _plain_jpeg(content: bytes, shape: Shape) -> np.ndarray | None:
    """A JPEG that needs nothing done to it, decoded without Pillow's far larger cost a file."""
    extras = b"Exif", b"ICC_PROFILE", b"Orientation"
    if not content.startswith(b"\xff\xd8") or any(extra in content for extra in extras):
        return None
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(content)
        if (height, width, {"Gray": 1, "YCbCr": 3}.get(space)) != shape:
            return None
        return simplejpeg.decode_jpeg(content, "GRAY" if space == "Gray" else "RGB")
    except (ValueError, KeyError):  # Pillow decides whether the file is damaged
        return None


def decode(file: str | bytes, shape: Shape) -> tuple[np.ndarray, bool]:
    """The picture in a file, given by its name or its content, and whether it is in colour."""
    content = file if isinstance(file, bytes) else Path(file).read_bytes()
    if (plain := _plain_jpeg(content, shape)) is not None:
        return plain, shape[2] == 3
    with open_picture(io.BytesIO(content)) as image:
        _scale_colour_key(image)
        image.draft(None, (2 * max(shape[:2]),) * 2)
        return as_viewed(image, shape), not is_grey(image)
