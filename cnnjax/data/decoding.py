"""Find image files, and decode many of them on every core."""

import itertools
import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import UnidentifiedImageError
from tqdm import tqdm

from cnnjax.data import pictures
from cnnjax.errors import CnnjaxError
from cnnjax.geometry import Shape
from cnnjax.processes import die_with

LARGEST_SIDE = 256
"""A shape taken from the data is scaled down to this."""
SAMPLED_FILES = 200
WORTH_PROCESSES = 1.0
"""Worker processes only repay their start past this many seconds of decoding."""


class FoundColour(Exception):
    """A colour file among those that were taken to be grey."""


def visible(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        kept = [e for e in entries if not e.name.startswith(".") and e.name != "__MACOSX"]
    return sorted(kept, key=lambda entry: entry.name)


def is_picture(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(pictures.SUFFIXES) and not entry.is_dir()


def find_pictures(folder: str | Path, above: frozenset[Path] = frozenset()) -> list[str]:
    """The image files at any depth, in order. Links are followed, but not round in a circle."""
    if (real := Path(folder).resolve()) in above:
        return []
    found = []
    for entry in visible(folder):
        if entry.is_dir():
            found += find_pictures(entry.path, above | {real})
        elif is_picture(entry):
            found.append(entry.path)
    return found


def expand(paths: Sequence[str | os.PathLike[str]]) -> list[str]:
    """Files as they are, and folders as the images in them."""
    files = []
    for path in (os.fspath(path) for path in paths):
        found = find_pictures(path) if os.path.isdir(path) else [path]  # noqa: PTH112
        if not found:
            raise CnnjaxError(f"there are no images in {path}")
        files += found
    return files


def typical_shape(sizes: Sequence[Sequence[int]], colour: bool) -> Shape:
    median = np.quantile(sizes, 0.5, axis=0, method="lower")
    height, width = np.maximum(np.rint(median * min(1, LARGEST_SIDE / median.max())), 1)
    return int(height), int(width), 3 if colour else 1


def guess_shape(files: Sequence[str]) -> Shape:
    sizes, colour = [], False
    for file in files[:: math.ceil(len(files) / SAMPLED_FILES)]:
        try:
            with pictures.open_picture(file) as image:
                sizes.append(pictures.upright_size(image))
                colour |= not pictures.is_grey(image)
        except pictures.UNREADABLE:  # decoding names it
            continue
    return typical_shape(sizes or [(1, 1)], colour)


def _decode_block(files: Sequence[str | bytes], shape: Shape) -> tuple[np.ndarray, list[str], bool]:
    block, faults, any_colour = np.zeros((len(files), *shape), np.uint8), [], False
    for row, file in enumerate(files):
        name = f"a file of {len(file):,} bytes" if isinstance(file, bytes) else file
        try:
            block[row], colour = pictures.decode(file, shape)
            any_colour |= colour
        except CnnjaxError:
            raise
        except UnidentifiedImageError:
            faults.append(f"{name}: not a PNG, JPEG, BMP, WebP, TIFF, GIF or PPM that Pillow reads")
        except pictures.UNREADABLE as error:
            faults.append(f"{name}: {getattr(error, 'strerror', None) or error}")
    return block, faults, any_colour


def decode_files(
    files: Sequence[str | bytes], shape: Shape, expect_grey: bool = False
) -> Iterator[np.ndarray]:
    """The images in order, in blocks. One error at the end names every unreadable file."""
    import joblib  # it changes the environment, which importing cnnjax must not

    first = _decode_block(files[:1], shape)  # loads Pillow's plugins, so it is not timed
    started = time.perf_counter()
    timed = _decode_block(files[1:5], shape)
    slow = (time.perf_counter() - started) / 4 * len(files) > WORTH_PROCESSES
    size = max(1, min(len(files) // 64, 1024, (4 << 20) // math.prod(shape)))
    jobs = (
        joblib.delayed(_decode_block)(files[start : start + size], shape)
        for start in range(5, len(files), size)
    )
    workers = {"backend": "loky", "initializer": die_with, "initargs": (os.getpid(),)}
    with joblib.parallel_config(**workers if slow else {"backend": "sequential"}):
        rest = joblib.Parallel(-1, return_as="generator", batch_size=1)(jobs)
    faults: list[str] = []
    with tqdm(total=len(files), desc="Decoding", unit=" images", disable=None, delay=1) as bar:
        for block, block_faults, colour in itertools.chain([first, timed], rest):
            if colour and expect_grey:
                raise FoundColour
            faults += block_faults
            bar.update(len(block))
            yield block
    if faults:
        raise CnnjaxError(f"cannot read {len(faults)} of the images:\n  " + "\n  ".join(faults))
