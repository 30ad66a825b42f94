"""A file gives the picture that a viewer shows."""

import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps

from cnnjax import CnnjaxError
from cnnjax.data import Preparation, as_images, pictures
from cnnjax.data.finding import guess_shape
from tests.data.samples import scene

GREYS = np.array([[0, 60, 130, 255]] * 2, np.uint8)


def read(image, name, shape=(2, 4, 1), **options):
    image.save(name, **options)
    return as_images(name, shape)[0].astype(int)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *[(mode, "png") for mode in ("L", "LA", "P", "RGB", "RGBA")],
        *[(mode, "tif") for mode in ("L", "RGB", "RGBA", "CMYK", "LAB", "I", "F")],
        *[("L", "bmp"), ("P", "bmp"), ("RGB", "webp"), ("L", "gif"), ("L", "pgm")],
        *[(mode, "jpg") for mode in ("L", "RGB", "CMYK")],
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_colour_modes(mode, suffix, channels):
    image = Image.fromarray(GREYS)
    image = image.convert("RGB").convert(mode) if mode == "LAB" else image.convert(mode)
    options = {"jpg": {"quality": 100}, "webp": {"lossless": True}}.get(suffix, {})
    got = read(image, f"a.{suffix}", (2, 4, channels), **options)
    assert np.abs(got - GREYS[..., None]).max() <= 2


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (GREYS.astype("u2") * 257, "a.png"),
        (GREYS.astype("u2") * 257, "a.tif"),
        ((GREYS.astype("u2") * 257).astype(">u2"), "a.tif"),
        (GREYS.astype("i4") * 257, "a.tif"),
        (GREYS.astype("u2") * 257, "a.pgm"),
        (np.where(GREYS == 255, 1.02, GREYS / 255).astype("f4"), "a.tif"),
        (GREYS.astype("f4") / 255, "a.tif"),
    ],
)
def test_deep_images_are_scaled_not_clipped(values, name):
    assert read(Image.fromarray(values), name)[..., 0].tolist() == GREYS.tolist()


@pytest.mark.parametrize("bits", [12, 32])
def test_tiffs_that_pillow_cannot_write(bits):
    values = np.rint(GREYS[0] / 255 * (2**bits - 1)).astype("<u4")
    packed = bytes.fromhex("".join(f"{value:03x}" for value in values % 4096))
    pixels = packed if bits == 12 else values.tobytes()
    tags = {256: 4, 257: 1, 258: bits, 259: 1, 262: 1, 273: 8, 277: 1, 278: 1, 279: len(pixels)}
    table = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    head = b"II*\0" + struct.pack("<I", 8 + len(pixels))
    Path("a.tif").write_bytes(head + pixels + struct.pack("<H", len(tags)) + table + bytes(4))
    assert as_images("a.tif", (1, 4, 1)).ravel().tolist() == GREYS[0].tolist()


@pytest.mark.parametrize(
    ("bits", "colour_type", "row", "key"),
    [
        (2, 0, "14", "0001"),
        (4, 0, "0110", "0001"),
        (8, 0, "00010100", "0001"),
        (16, 0, "0000010001000000", "0100"),
        (16, 2, "0000" * 3 + "0100" * 6 + "0000" * 3, "0100" * 3),
    ],
)
def test_a_transparent_colour_shows_white_at_every_depth(bits, colour_type, row, key):
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 4, 1, bits, colour_type, 0, 0, 0),
        b"tRNS" + bytes.fromhex(key),
        b"IDAT" + zlib.compress(bytes.fromhex("00" + row)),
        b"IEND",
    ]
    framed = [struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks]
    Path("empty.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed[:2] + framed[3:]))
    with pytest.raises(CnnjaxError, match=r"empty\.png"):
        as_images("empty.png", (1, 4, 1))
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    assert as_images("a.png", (1, 4, 1)).ravel().tolist() == [0, 255, 255, 0]


def test_one_bit_images():
    assert read(Image.fromarray(GREYS > 100), "a.png")[0, :, 0].tolist() == [0, 0, 255, 255]


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_black_strokes_on_a_transparent_background_stay_visible(mode):
    pixels = np.zeros((2, 4, 4), np.uint8)
    pixels[:, 1, 3] = 255
    image = Image.fromarray(pixels)
    image = image.quantize() if mode == "P" else image.convert(mode)
    assert read(image, "a.png")[0, :, 0].tolist() == [255, 0, 255, 255]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_orientation(suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    options = {"jpg": {"quality": 100}, "webp": {"lossless": True}}.get(suffix, {})
    got = read(Image.fromarray(GREYS), f"a.{suffix}", (4, 2, 1), exif=exif, **options)
    assert guess_shape([f"a.{suffix}"])[:2] == (4, 2)
    assert np.abs(got[..., 0] - GREYS.T).max() <= 2


def test_an_embedded_profile_is_applied():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_as_blue = (
        profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    )
    got = read(Image.new("RGB", (4, 2), "red"), "a.png", (2, 4, 3), icc_profile=red_as_blue)
    assert np.abs(got[0, 0] - [0, 0, 255]).max() <= 2


@pytest.mark.parametrize("mode", ["L", "LA"])
def test_a_grey_profile_is_applied(mode):
    header = bytes(8) + b"\2\x10\0\0mntrGRAYXYZ " + bytes(12) + b"acsp"
    linear = b"curv" + bytes(8)
    body = header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"kTRC", 144, len(linear)) + linear
    profile = struct.pack(">I", len(body)) + body[4:]
    got = read(Image.fromarray(GREYS).convert(mode), "a.png", icc_profile=profile)
    assert got[0, :, 0].tolist() == [0, 133, 189, 255]


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}])
def test_the_fast_jpeg_path_equals_pillow(options):
    noise = np.random.default_rng(0).integers(0, 256, (19, 23, 3), np.uint8)
    got = read(Image.fromarray(noise), "a.jpg", noise.shape, **options)
    with Image.open("a.jpg") as image:
        assert (got == np.array(image)).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_equals_pillows(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.arange(9, dtype="u1").reshape(3, 3)).save("a.png", exif=exif)
    with Image.open("a.png") as image:
        want = np.array(ImageOps.exif_transpose(image))
    assert (as_images("a.png", (3, 3, 1))[0, ..., 0] == want).all()


def test_a_mistyped_exif_tag_does_no_harm():
    tags = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    got = read(Image.fromarray(GREYS), "a.jpg", (4, 2, 1), exif=exif, quality=100)
    assert np.abs(got[..., 0] - GREYS.T).max() <= 2


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixel(mode, options):
    for seed in range(4):
        want = read(scene(seed).convert(mode), "a.jpg", (20, 30, 3), **options)
        content = Path("a.jpg").read_bytes()
        assert (as_images(content[:-2], (20, 30, 3))[0] == want).all()
        for cut in len(content) // 10, len(content) // 3:
            with pytest.raises(CnnjaxError, match="truncated"):
                as_images(content[:-cut], (20, 30, 3))


def test_avif():
    got = read(scene(0), "a.avif", (64, 96, 3), quality=95, subsampling="4:4:4")
    assert np.abs(got - scene(0)).mean() < 3


@pytest.fixture
def heic():
    exif = Image.Exif()
    exif[0x0112] = 6
    pillow_heif.from_pillow(scene(0)).save("a.HEIC", quality=95, chroma=444, exif=exif.tobytes())
    return "a.HEIC"


def test_heic_is_read_upright(heic):
    assert guess_shape([heic]) == (96, 64, 3)
    assert np.abs(as_images(".", (96, 64, 3))[0] - np.rot90(scene(0), -1).astype(int)).mean() < 4


def test_heic_without_its_extra_names_it(heic, monkeypatch):
    pictures._heic_format.cache_clear()
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    with pytest.raises(CnnjaxError, match=r"a\.HEIC: .*`heic` extra"):
        as_images(heic, (4, 4, 3))


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_crop_keeps_the_middle_and_pad_keeps_all(turn):
    wide = np.repeat(np.uint8([[50, 200, 90]]), 8, 1).repeat(8, 0)
    image = np.ascontiguousarray(turn(wide))
    for form in Image.fromarray(image), image[None]:
        assert (as_images(form, Preparation((8, 8, 1), "crop")) == 200).all()
        padded = turn(as_images(form, Preparation((24, 24, 1), "pad"))[0, ..., 0])
        assert padded.tolist() == np.pad(wide, ((8, 8), (0, 0))).tolist()


@pytest.mark.parametrize(
    ("size", "resized", "corner"),
    [
        ((500, 375), (313, 235), (44, 6)),
        ((150, 333), (235, 521), (6, 148)),
        ((224, 224), (235, 235), (6, 6)),
    ],
)
def test_timms_resize_and_centre_crop(size, resized, corner):
    scene(0, size).save("a.jpg")
    with Image.open("a.jpg") as image:
        want = np.array(image.resize(resized, Image.Resampling.BICUBIC), int)
    want = want[corner[1] :, corner[0] :][:224, :224]
    timms = Preparation((224, 224, 3), "crop", None, "bicubic", 0.95)
    got = as_images("a.jpg", timms)
    assert np.abs(got[0] - want).max() == 0
    assert (as_images(got, timms) == got).all()
