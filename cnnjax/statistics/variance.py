"""The interval of any weighted sum of designs that were trained on the same repeats.

Its variance has three parts. The images' part comes from the groups' influences, summed over
designs and repeats before they are squared, which is what pairs the designs. The seeds' part is
how much more the repeats of one split differ than their images explain. The training sets' part
is how much more the splits differ than images and seeds explain.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from cnnjax.statistics.estimate import ALPHA, Estimate, half_width
from cnnjax.statistics.sample import Score

CAUTION = 0.8
"""The confidence of the upper bound on a spread, for `Estimate.cautious_margin`."""
OWN_SHARE = 1 / 4
LASTING_SHARE, TRAINING_SETS_SHARE = 0.15, 1 / 4
"""What cannot be measured until every split is repeated: the share of the images' part that all
seeds have in common, and the training sets' share of what the splits differ by beyond it. They
were set with experiments/coverage."""
Part = tuple[float, float]
"""A variance and its degrees of freedom."""


class MeanSquare(NamedTuple):
    observed: float
    expected: float
    """From the images alone."""
    degrees: float

    def upper_bound(self) -> "MeanSquare":
        return self._replace(
            observed=self.observed * self.degrees / scipy.special.chdtri(self.degrees, CAUTION)
        )


class Spread(NamedTuple):
    """Sums of products between repeats, for each pair of designs."""

    observed: np.ndarray
    expected: np.ndarray
    degrees: int

    def along(self, weights: np.ndarray, pool: np.ndarray) -> MeanSquare:
        """Partly this contrast's own, and partly that of all contrasts within the `pool`."""
        observed, expected = (float(weights @ sums @ weights) / self.degrees for sums in self[:2])
        contrasts, among = len(pool) - 1, np.ix_(pool, pool)
        if contrasts < 2 or expected < 1e-18:
            return MeanSquare(observed, expected, self.degrees)
        pooled = [np.trace(sums[among]) - sums[among].mean(0).sum() for sums in self[:2]]
        observed = OWN_SHARE * observed + (1 - OWN_SHARE) * expected * pooled[0] / pooled[1]
        squared_shares = OWN_SHARE**2 + (1 - OWN_SHARE**2) / contrasts
        return MeanSquare(observed, expected, self.degrees / squared_shares)


class Block:
    """Scores by design and repeat, with none missing."""

    def __init__(self, scores: Sequence[Sequence[Score]]) -> None:
        self.means = np.array([[score.mean for score in design] for design in scores])
        designs, self.repeats = self.means.shape
        splits: dict[tuple, list[int]] = {}
        for repeat in range(self.repeats):
            splits.setdefault(tuple(design[repeat].sample for design in scores), []).append(repeat)
        self.sizes = np.array([len(repeats) for repeats in splits.values()])
        samples = {sample for split in splits for sample in split if sample}
        groups = np.unique(np.concatenate([s.groups for s in samples] or [np.zeros(0)]))
        places = {sample: np.searchsorted(groups, sample.groups) for sample in samples}
        firsts = [split[0] for split in splits if split[0]]
        # As if they disagreed on one more image: a few disagreements understate their rate.
        size = sum(s.effective_size for s in firsts) * sum(len(s.ids) for s in firsts)
        self.least_variance = 1 / size if size else 0
        self.image_degrees = max(sum(sample.degrees_of_freedom for sample in firsts), 1)

        overall = np.zeros((designs, len(groups)))
        within, between = np.zeros((2, designs, designs))
        for repeats in splits.values():
            total = np.zeros_like(overall)
            for repeat in repeats:
                influences = np.zeros_like(overall)
                for row, design in zip(influences, scores, strict=True):
                    if sample := design[repeat].sample:
                        row[places[sample]] = design[repeat].influence
                total += influences
                within += influences @ influences.T
            products = total @ total.T / len(repeats)
            within -= products
            between += products / len(repeats)
            overall += total / (len(repeats) * len(splits))
        self.images = overall @ overall.T

        by_split = np.stack([self.means[:, repeats].mean(1) for repeats in splits.values()], 1)
        self.mean = by_split.mean(1)
        inside = self.means[:, np.concatenate([*splits.values()])] - np.repeat(
            by_split, self.sizes, 1
        )
        across = by_split - self.mean[:, None]
        count = len(splits)
        seeds = Spread(inside @ inside.T, within, self.repeats - count)
        self.seeds = seeds if self.sizes.min() > 1 else None
        sets = Spread(across @ across.T, between - count * self.images, count - 1)
        self.training_sets = sets if count > 1 else None

    def estimate(self, weights: np.ndarray, extra_variance: float = 0) -> Estimate:
        mean = float(weights @ self.mean)
        images = float(weights @ self.images @ weights + weights @ weights * self.least_variance)
        images += extra_variance
        involved = np.flatnonzero(weights)
        is_broad = len(involved) > 1 and 2 * len(involved) >= len(weights)
        pool = np.arange(len(weights)) if is_broad else involved
        seeds, sets = (
            s.along(weights, pool) if s else None for s in (self.seeds, self.training_sets)
        )
        # A few repeats can hide the seeds' noise, so they limit the whole's degrees of freedom.
        most = max(2 * (len(pool) - 1), 3) * (self.repeats - 1)
        parts = self._parts(images, seeds, sets)
        variance, degrees = _satterthwaite(parts, most)
        if self.repeats < 2 or variance < 1e-18:
            return Estimate(mean, None, self.repeats, variance)
        bounds = (seeds.upper_bound(), sets) if seeds else (None, sets and sets.upper_bound())
        margin = half_width(variance, degrees)
        return Estimate(
            mean,
            margin,
            self.repeats,
            variance,
            float(2 * scipy.special.stdtr(degrees, -abs(mean) / np.sqrt(variance))),
            max(margin, half_width(*_satterthwaite(self._parts(images, *bounds), most))),
            min(margin, self._least_margin(images, seeds, sets)) if seeds else None,
        )

    def _least_margin(self, images: float, seeds: MeanSquare, sets: MeanSquare | None) -> float:
        if sets:  # what the seeds' noise could well explain is no reason to give up
            noise = max(seeds.observed, seeds.expected) * float(np.mean(1 / self.sizes))
            allowance = noise * (scipy.special.chdtri(sets.degrees, ALPHA) / sets.degrees - 1)
            sets = sets._replace(observed=sets.observed - allowance)
        return half_width(*_satterthwaite(self._parts(images, seeds, sets)[:-1], np.inf))

    def _parts(
        self, images: float, seeds: MeanSquare | None, sets: MeanSquare | None
    ) -> list[Part]:
        """The part that more repeats would shrink comes last."""
        count, per_split = len(self.sizes), float(np.mean(1 / self.sizes))
        parts, seed_variance = [], 0.0
        if seeds:
            seed_variance = max(seeds.observed - seeds.expected, 0)
            images = max(images - seeds.expected * per_split / count, 0)
            parts.append(((seeds.expected + seed_variance) * per_split / count, seeds.degrees))
        if sets:
            excess = max(sets.observed - sets.expected - seed_variance * per_split, 0)
            lasting, share = (1, 1) if seeds else (LASTING_SHARE, TRAINING_SETS_SHARE)
            # Training sets overlap, so they differ too little (Nadeau and Bengio).
            measured = excess * (1 / count + share / (count - 1)), sets.degrees
            # A few splits can hide it, but an image that tells designs apart also trains them.
            parts.insert(0, max(measured, (lasting * images, self.image_degrees)))
        return [(images, self.image_degrees), *parts]


def _satterthwaite(parts: list[Part], most_degrees: float) -> Part:
    total = sum(variance for variance, _ in parts)
    doubt = sum(variance**2 / degrees for variance, degrees in parts)
    return total, min(total**2 / doubt if doubt else 1, most_degrees)
