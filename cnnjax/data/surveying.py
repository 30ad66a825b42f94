"""What a set of image files is like, from its names and a few headers."""

import contextlib
from dataclasses import dataclass

import numpy as np

from cnnjax.config import DataConfig
from cnnjax.data.cache import file_stamp
from cnnjax.data.finding import SAMPLED_FILES, inspected, sampled_sizes, typical_size
from cnnjax.data.pictures import is_grey
from cnnjax.data.sources import list_files
from cnnjax.files import cache_folder, digest, write_atomically

TINY_SIDE = 32
"""Grey images up to this size get no default shape, so decoding finds any colour among them."""
ALIKE_RATIOS, MIXED_SHARE = 1.25, 0.1
"""Shapes are mixed if over this share of aspect ratios are further than this from the median."""


@dataclass(frozen=True)
class Survey:
    training_images: int
    """After the other splits are drawn, roughly. `data.limit` and `data.folds` do not count."""
    classes: int
    size: tuple[int, int]
    """The median height and width, upright."""
    colour: bool
    mixed_shapes: bool


def survey(config: DataConfig) -> Survey:
    """For `data=folder` and `data=csv`."""
    listing = list_files(config)
    count = float(len(next(iter(listing.labels.values()))))
    for split, fraction in ("test", config.test_fraction), ("val", config.val_fraction):
        count *= 1 if split in listing.labels else 1 - fraction
    sizes, colour = sampled_sizes(listing.files)
    height, width = typical_size(sizes).tolist()
    if not (colour or config.shape) and max(height, width) > TINY_SIDE:
        colour = len(listing.files) > SAMPLED_FILES and _any_colour(listing.files)
    ratios = np.log([across / down for down, across in sizes])
    mixed = np.mean(np.abs(ratios - np.median(ratios)) > np.log(ALIKE_RATIOS)) > MIXED_SHARE
    return Survey(round(count), len(listing.numbered[0]), (height, width), colour, bool(mixed))


def _any_colour(files: list[str]) -> bool:
    """It takes every file's header, so the answer is kept until a file changes."""
    stamp, name = file_stamp(files), digest(files[0])
    with contextlib.suppress(OSError, ValueError):
        kept, _, answer = (cache_folder("colour") / name).read_text().partition(" ")
        if kept == stamp and answer in ("True", "False"):
            return answer == "True"
    colour = not all(inspected(files, is_grey))
    with contextlib.suppress(OSError):
        write_atomically(cache_folder("colour") / name, f"{stamp} {colour}".encode())
    return colour
