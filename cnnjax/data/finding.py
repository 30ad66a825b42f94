"""Find image files, and learn what they are like from the headers of a few."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from cnnjax.data import pictures
from cnnjax.errors import CnnjaxError
from cnnjax.geometry import Shape

LARGEST_SIDE = 256
"""A shape taken from the data is scaled down to this."""
SAMPLED_FILES = 200
T = TypeVar("T")


def visible(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        kept = [e for e in entries if not e.name.startswith(".") and e.name != "__MACOSX"]
    return sorted(kept, key=lambda entry: entry.name)


def is_picture(name: str) -> bool:
    return name.lower().endswith(pictures.SUFFIXES)


def find_files(folder: str | Path, above: frozenset[Path] = frozenset()) -> list[str]:
    """The files at any depth, in order. Links are followed, but not round in a circle."""
    if (real := Path(folder).resolve()) in above:
        return []
    found = []
    for entry in visible(folder):
        found += find_files(entry.path, above | {real}) if entry.is_dir() else [entry.path]
    return found


def find_pictures(folder: str | Path) -> list[str]:
    return list(filter(is_picture, find_files(folder)))


def expand(paths: Sequence[str | os.PathLike[str]]) -> list[str]:
    """Files as they are, and folders as the images in them."""
    files = []
    for path in (os.fspath(path) for path in paths):
        found = find_pictures(path) if os.path.isdir(path) else [path]  # noqa: PTH112
        if not found:
            raise CnnjaxError(f"there are no images in {path}")
        files += found
    return files


def evenly(files: Sequence[str], most: int) -> Sequence[str]:
    return files[:: max(1, math.ceil(len(files) / most))]


def inspected(files: Sequence[str], look: Callable[[Image.Image], T]) -> Iterator[T]:
    """What `look` sees in each file that can be read. Decoding names the others."""
    for name in files:
        try:
            with Path(name).open("rb") as file:
                yield look(pictures.open_picture(file))
        except pictures.UNREADABLE:
            continue


def sampled_sizes(files: Sequence[str]) -> tuple[list[tuple[int, int]], bool]:
    """(height, width) of some of the files, and whether any of those is in colour."""
    sample = evenly(files, SAMPLED_FILES)
    found = list(inspected(sample, lambda i: (pictures.upright_size(i), pictures.is_grey(i))))
    return [size for size, _ in found] or [(1, 1)], not all(grey for _, grey in found)


def typical_size(sizes: Sequence[Sequence[int]]) -> np.ndarray:
    return np.quantile(sizes, 0.5, axis=0, method="lower")


def typical_shape(sizes: Sequence[Sequence[int]], colour: bool) -> Shape:
    median = typical_size(sizes)
    height, width = np.maximum(np.rint(median * min(1, LARGEST_SIDE / median.max())), 1)
    return int(height), int(width), 3 if colour else 1


def guess_shape(files: Sequence[str]) -> Shape:
    return typical_shape(*sampled_sizes(files))
