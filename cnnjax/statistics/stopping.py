"""Whether more repeats are worth their trainings.

The rule looks at the intervals' widths and never at the differences, so looking often cannot turn
noise into a claim. It asks the cautious margin to be met, or it would stop just when the repeats
had happened to agree.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from cnnjax.statistics.estimate import Estimate

IMAGES_SHARE = 0.8
"""Where the images alone take this much of the variance allowed, repeats come too dear."""


@dataclass(frozen=True)
class Need:
    repeats: int
    """About how many in all. As many as there are, if it is time to stop."""
    images: float = 1.0
    """How many times the images it would take, if they are the limit."""


def need(estimates: Sequence[Estimate], repeats: int, margin: float) -> Need:
    """What would bring every one of these intervals' half-widths under `margin`."""
    wanted, images = repeats, 1.0
    for estimate in estimates:
        cautious, least = estimate.cautious_margin, estimate.least_margin
        if estimate.margin is None or cautious is None or cautious <= margin:
            continue
        if least is None:  # seeds and images cannot be told apart before a split is repeated
            wanted = max(wanted, 2 * repeats)
        elif least**2 > IMAGES_SHARE * margin**2:
            images = max(images, (estimate.margin / margin) ** 2)
        else:
            excess = (cautious**2 - least**2) / (margin**2 - least**2)
            wanted = max(wanted, math.ceil(repeats * excess))
    return Need(wanted, images)


def next_repeats(repeats: int, wanted: int, folds: int) -> int:
    """In whole rounds of the folds, and at most twice as many, since `wanted` is a guess."""
    return folds * math.ceil(min(wanted, 2 * repeats) / folds)
