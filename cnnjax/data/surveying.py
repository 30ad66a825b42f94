"""What a set of image files is like, from its names and a few headers."""

from dataclasses import dataclass

import numpy as np

from cnnjax.config import DataConfig
from cnnjax.data.finding import sampled_sizes, typical_size
from cnnjax.data.sources import list_files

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
    ratios = np.log([across / down for down, across in sizes])
    mixed = np.mean(np.abs(ratios - np.median(ratios)) > np.log(ALIKE_RATIOS)) > MIXED_SHARE
    return Survey(round(count), len(listing.numbered[0]), (height, width), colour, bool(mixed))
