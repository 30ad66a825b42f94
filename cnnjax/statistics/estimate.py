"""A mean with its 95% interval, and the correction for making several claims at once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy  # it loads `special` on first use, which a sweep of one seed never makes

ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None
    """Half the 95% interval. None where the values cannot show their own noise."""
    count: int
    """Of repeats."""
    variance: float = field(default=0.0, repr=False)
    p_value: float = field(default=1.0, repr=False)
    """Two-sided, against a true mean of zero."""
    cautious_margin: float | None = field(default=None, repr=False)
    """The margin if the repeats have happened to agree better than they usually would."""
    least_margin: float | None = field(default=None, repr=False)
    """What endless repeats would leave of the margin. None until a split has been repeated."""

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        """Student's interval."""
        count, mean = len(values), float(np.mean(values))
        if np.ptp(values) < 1e-12:  # accuracies are counts, so a few seeds can agree by chance
            return cls(mean, None, count)
        return cls(mean, half_width(float(np.var(values, ddof=1)) / count, count - 1), count)

    def __str__(self) -> str:
        margin = "" if self.margin is None else f" ± {100 * self.margin:.2f}"
        return f"{100 * self.mean:.2f}{margin}"


def half_width(variance: float, degrees_of_freedom: float) -> float:
    return float(scipy.special.stdtrit(degrees_of_freedom, 1 - ALPHA / 2) * np.sqrt(variance))


def holm(p_values: Sequence[float]) -> list[bool]:
    """Which claims stand, so that the chance of any false one is at most `ALPHA`."""
    order = np.argsort(p_values, kind="stable")
    passing = np.take(p_values, order) * np.arange(len(order), 0, -1) <= ALPHA
    return np.logical_and.accumulate(passing)[np.argsort(order)].tolist()
