"""What always giving the commonest answer would score, against which any score is read."""

import math
from typing import NamedTuple

UNEVEN = 1.3
"""Classes are uneven once the commonest has this many times an even share."""


class Baseline(NamedTuple):
    """Of some validation images. All zero where they are unknown."""

    majority_share: float = 0
    classes: float = 0
    images: float = 0

    @property
    def is_uneven(self) -> bool:
        return self.majority_share * self.classes > UNEVEN

    def doubt(self, score: float, metric: str, margin: float = 0) -> str:
        """Words to follow a name, unless the score is ahead by its `margin` and beyond chance."""
        if self.classes < 2:
            return ""
        floor = 1 / self.classes if metric == "balanced_accuracy" else self.majority_share
        chance = 1.645 * math.sqrt(floor * (1 - floor) / self.images)  # one-sided 95%
        if (lead := score - floor) > max(chance, margin):
            return ""
        standing = "within noise of" if lead > 1e-9 else "no better than"
        return f"is {standing} always giving the commonest answer ({floor:.1%})"
