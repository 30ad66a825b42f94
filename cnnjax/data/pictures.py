"""One image file as the picture that a viewer shows."""

import functools
import io
import struct
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from cnnjax.data.copies import SIDE
from cnnjax.data.deep_files import is_deep, shallow
from cnnjax.data.depth import Scale
from cnnjax.data.preparation import Preparation
from cnnjax.data.resizing import fit, in_srgb, opaque

FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF")
SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "jpg jpeg jpe jfif png bmp webp tif tiff gif pbm pgm ppm avif heic heif".split()  # noqa: SIM905
)
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
UNREADABLE = (
    *(OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError),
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


class Picture(NamedTuple):
    image: Image.Image
    """Upright and opaque, in 8 bits. A large JPEG may be reduced."""
    profile: bytes | None
    colour: bool
    deep: bool

    def at(self, preparation: Preparation) -> np.ndarray:
        return fit(self.image, preparation, self.profile)

    def miniature(self) -> np.ndarray:
        """RGB at the side of a thumbnail."""
        small = self.image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=4.0)
        return np.asarray(in_srgb(small, self.profile).convert("RGB"))


@functools.cache
def _heic_format() -> str:
    try:
        import pi_heif
    except ImportError:
        raise OSError("HEIC needs cnnjax's `heic` extra: pip install pi-heif") from None
    pi_heif.register_heif_opener()
    return "HEIF"


def open_picture(file: io.BufferedIOBase) -> Image.Image:
    head = file.read(32)
    file.seek(0)
    is_heic = head[4:8] == b"ftyp" and head[8:12] in HEIC_BRANDS and b"avif" not in head
    return Image.open(file, formats=[_heic_format()] if is_heic else FORMATS)  # type: ignore[arg-type]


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


def as_viewed(image: Image.Image, scale: Scale | None) -> Picture:
    deep = is_deep(image)
    viewed = opaque(shallow(image, scale) if deep else image)
    viewed.load()
    if (turn := TURNS.get(_orientation(image))) is not None:
        viewed = viewed.transpose(turn)
    return Picture(viewed, image.info.get("icc_profile"), not is_grey(image), deep)


def plain_jpeg(content: bytes, shape: tuple[int, ...]) -> np.ndarray | None:
    """A JPEG that needs nothing done to it, decoded without Pillow's far larger cost a file."""
    import simplejpeg  # compiled, and training on arrays must not need it

    extras = b"Exif", b"ICC_PROFILE", b"Orientation"
    if not content.startswith(JPEG_START):
        return None
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(content)
        found = height, width, {"Gray": 1, "YCbCr": 3}.get(space)
        if found != shape or any(extra in content for extra in extras):
            return None
        return simplejpeg.decode_jpeg(content, "GRAY" if space == "Gray" else "RGB")
    except (ValueError, KeyError):  # Pillow decides whether the file is damaged
        return None


def _lacks_only_its_end(content: bytes) -> bool:
    """Given the end marker, a strict decoder still objects if any pixel is missing."""
    import simplejpeg

    if not content.startswith(JPEG_START) or content.endswith(JPEG_END):
        return False
    try:
        simplejpeg.decode_jpeg(content + JPEG_END, min_height=1, min_width=1, strict=True)
    except ValueError:
        return False
    return True


def decode(content: bytes, preparation: Preparation) -> Picture:
    image = open_picture(io.BytesIO(content))
    if preparation.resample == "bilinear":
        image.draft(None, (2 * max(preparation.shape[:2]),) * 2)
    try:
        return as_viewed(image, preparation.scale)
    except OSError:
        if not _lacks_only_its_end(content):
            raise
    return decode(content + JPEG_END, preparation)
