"""Decode many image files, on every core."""

import itertools
import math
import os
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import UnidentifiedImageError
from tqdm import tqdm

from cnnjax.data import pictures
from cnnjax.data.copies import SIDE, THUMBNAIL_BYTES, thumbnails
from cnnjax.data.depth import OtherUnits
from cnnjax.data.identity import Block, content_id, row_ids
from cnnjax.data.preparation import Preparation
from cnnjax.errors import CnnjaxError
from cnnjax.processes import die_with

WORTH_PROCESSES = 1.0
"""Worker processes only repay their start past this many seconds of decoding."""
WORTH_THREADS = 0.0004
"""A file that takes this many seconds spends them in Pillow, where threads run side by side."""
KINDS = "PNG, JPEG, BMP, WebP, TIFF, GIF, PPM, AVIF or HEIC"


@dataclass
class Decoded:
    block: Block
    colour: bool = False
    deep: bool = False
    """Whether any of the files is."""
    faults: list[str] = field(default_factory=list)


def _decode_block(
    files: Sequence[str | bytes], preparation: Preparation, identify: bool
) -> Decoded:
    count, shape = len(files), preparation.shape
    pixels, ids = np.zeros((count, *shape), np.uint8), np.zeros(count, np.uint64)
    small = np.zeros((count, THUMBNAIL_BYTES), np.uint8)
    miniatures, sides = np.zeros((count, SIDE, SIDE, 3), np.uint8), np.zeros(count, int)
    found = Decoded(Block(pixels, ids, pixel_ids := ids.copy(), small))
    for row, file in enumerate(files):
        name = f"a file of {len(file):,} bytes" if isinstance(file, bytes) else file
        try:
            content = file if isinstance(file, bytes) else Path(file).read_bytes()
            ids[row] = content_id(content) if identify else 0
            whole = preparation.crop_share == 1
            if whole and (plain := pictures.plain_jpeg(content, shape)) is not None:
                pixels[row] = plain
                found.colour |= shape[2] == 3
                continue
            picture = pictures.decode(content, preparation)
            pixels[row] = picture.at(preparation)
            found.colour |= picture.colour
            found.deep |= picture.deep
            if identify:
                miniatures[row], sides[row] = picture.miniature(), min(picture.image.size)
        except OtherUnits as error:
            found.faults.append(f"{name}: {error}")
        except CnnjaxError:
            raise
        except UnidentifiedImageError:
            found.faults.append(f"{name}: not a {KINDS} that Pillow reads")
        except pictures.UNREADABLE as error:
            found.faults.append(f"{name}: {getattr(error, 'strerror', None) or error}")
    if identify:
        pixel_ids[:] = row_ids(pixels)
        small[sides == 0] = thumbnails(pixels[sides == 0])
        small[sides > 0] = thumbnails(miniatures[sides > 0], sides[sides > 0])
    return found


def decode_files(
    files: Sequence[str | bytes], preparation: Preparation, identify: bool = False
) -> Iterator[Decoded]:
    """The images in order, in blocks. One error at the end names every unreadable file."""
    import joblib  # it changes the environment, which importing cnnjax must not

    first = _decode_block(files[:1], preparation, identify)  # loads Pillow's plugins
    started = time.thread_time()
    timed = _decode_block(files[1:9], preparation, identify)
    each = (time.thread_time() - started) / 8
    size = max(1, min(len(files) // 64, 1024, (4 << 20) // math.prod(preparation.shape)))
    jobs = (
        joblib.delayed(_decode_block)(files[start : start + size], preparation, identify)
        for start in range(9, len(files), size)
    )
    workers: dict = {"backend": "threading" if each > WORTH_THREADS else "sequential"}
    if each * len(files) > WORTH_PROCESSES * (10 if each > WORTH_THREADS else 1):
        workers = {"backend": "loky", "initializer": die_with, "initargs": (os.getpid(),)}
    with joblib.parallel_config(**workers):
        rest = joblib.Parallel(-1, return_as="generator", batch_size=1)(jobs)
    faults: list[str] = []
    with tqdm(total=len(files), desc="Decoding", unit=" images", disable=None, delay=1) as bar:
        try:
            for decoded in itertools.chain([first, timed], rest):
                faults += decoded.faults
                bar.update(len(decoded.block.pixels))
                yield decoded
        finally:
            with warnings.catch_warnings(action="ignore"):  # joblib's, if the reader stops early
                rest.close()
    if faults:
        raise CnnjaxError(f"cannot read {len(faults)} of the images:\n  " + "\n  ".join(faults))
