"""Draw the splits that a source lacks. Copies and a table's groups stay on one side."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnnjax.config import DataConfig
from cnnjax.data.dataset import Collection, Dataset
from cnnjax.data.doubts import some
from cnnjax.data.folder import check_classes
from cnnjax.data.standard import STANDARD
from cnnjax.errors import CnnjaxError

NOTHING_NEW = (
    "model.weights was trained on too many of these images to validate on the rest: "
    "add new images, or train with data.refit=true and no data.folds, which needs no validation"
)


def split(
    collection: Collection, config: DataConfig, seed: int = 0, inherited: Sequence[int] = ()
) -> Dataset:
    """Hold out whichever of test and validation the source lacks. `seed` chooses the fold.

    `inherited` lists the images that the starting weights were trained on. None is held out.
    """
    known = np.array(inherited, int)
    parts = collection.indices()
    _check(collection, config, parts)
    groups = collection.groups
    fresh = ~np.isin(groups, groups[known])
    left_out = _separate(collection, config, parts, fresh)
    drawn = "the last" if config.split == "last" else "drawn"
    provenance = dict.fromkeys(parts, "as given")
    rng = np.random.default_rng(0)
    for name, fraction in ("test", config.test_fraction), ("val", config.val_fraction):
        if name in parts:
            continue
        if name == "val" and config.split_seed:
            rng = np.random.default_rng(config.split_seed)
        pool = parts["train"]
        columns = groups[pool], collection.labels[pool], _lots(collection, pool, rng)
        provenance |= {"train": "the rest", name: f"{drawn} from train"}
        held = fresh[pool]
        if name == "val" and config.folds:
            if len(known) and len(np.unique(groups[pool[held]])) < config.folds:
                raise CnnjaxError(NOTHING_NEW)
            units = Units.of(*(column[held] for column in columns))
            held[fresh[pool]] = units.folds(config.folds) == seed % config.folds
            provenance[name] = f"fold {seed % config.folds + 1} of {config.folds}"
        elif config.split == "last":
            start = len(pool) - round(len(pool) * fraction)
            held &= ~np.isin(groups[pool], groups[pool[:start]])
        else:
            given = [groups[index] for other, index in parts.items() if other != "train"]
            avoided = ~held | np.isin(groups[pool], np.concatenate([[-1], *given]))
            held &= Units.of(*columns).share(fraction, avoided)
            if name == "val" and config.split_seed and 0 < held.sum() == fresh[pool].sum():
                _refuse_seed(config, "model.weights was trained on all the others")
        parts["train"], parts[name] = pool[~held], pool[held]
    if not (len(parts["val"]) or len(known)) and "test" not in collection.counts:
        parts["val"], parts["test"] = parts["test"], parts["val"]
    if len(parts["val"]) or not len(known):
        _check_drawn(collection, config, parts, groups)
    elif not config.refit:
        raise CnnjaxError(NOTHING_NEW)
    if config.refit:
        parts["train"], parts["val"] = np.union1d(parts["train"], parts["val"]), parts["val"][:0]
        provenance |= {"train": "all but test", "val": "data.refit"}
    if config.limit and config.limit < len(parts["train"]):
        provenance["train"] = f"data.limit, of {len(parts['train']):,}"
        parts["train"] = _limited(collection, parts["train"], config.limit)
    provenance = {name: words + left_out.get(name, "") for name, words in provenance.items()}
    return Dataset(collection, provenance=provenance, inherited=known, **parts)


def _separate(
    collection: Collection, config: DataConfig, parts: dict[str, np.ndarray], fresh: np.ndarray
) -> dict[str, str]:
    """Take from the given `parts` what would inflate a score, and say what each one lost."""
    groups, labels, notes = collection.groups, collection.labels, dict.fromkeys(parts, "")
    published = config.source in (*STANDARD, "tfds")

    def leave_out(name: str, unfit: np.ndarray, why: str) -> None:
        if unfit.any():
            example = collection.short_name(parts[name][unfit][0])
            notes[name] += f", less {unfit.sum():,} {why}, such as {example}"
            parts[name] = parts[name][~unfit]

    # A published split keeps its own copies of training images, so that figures compare.
    scored = fresh | (published and np.isin(groups, groups[parts["train"]]))
    for name in parts.keys() - {"train"}:
        leave_out(name, ~scored[parts[name]], "that model.weights saw")
    for name, later in ("val", "test"), ("train", "test"), ("train", "val"):
        if published or name not in parts or later not in parts:
            continue
        before = parts[name]
        shared = np.isin(groups[before], groups[parts[later]])
        leave_out(name, shared, f"with a copy or group in {later}")
        lost = [collection.classes[c] for c in np.setdiff1d(labels[before], labels[parts[name]])]
        if lost and (name == "train" or shared.all()):
            raise CnnjaxError(
                f"every {name} image of {some(lost)} has a copy, or its group, in {later}, such as "
                f"{collection.short_name(before[shared][0])}: keep each in one split, or give "
                f"no {later} split, so that one is drawn"
            )
    return notes


def _check(collection: Collection, config: DataConfig, parts: dict[str, np.ndarray]) -> None:
    if "train" not in parts:
        raise CnnjaxError(f"the data has no training images, only {' and '.join(parts)}")
    if len(np.unique(collection.labels[parts["train"]])) < 2:
        only = collection.classes[collection.labels[parts["train"][0]]]
        advice = "".join(f"\n{doubt}" for doubt in collection.doubts)
        raise CnnjaxError(f"training needs images of at least two classes, not only {only}{advice}")
    if config.source == "folder":
        check_classes(collection.classes)
    if config.split_seed and ("val" in parts or (config.split == "last" and not config.folds)):
        _refuse_seed(
            config, "the data has its own" if "val" in parts else "data.split=last fixes them"
        )


def _refuse_seed(config: DataConfig, reason: str) -> None:
    raise CnnjaxError(
        f"data.split_seed={config.split_seed} would change nothing: it draws the validation "
        f"images, and {reason}. To repeat a training, vary seed"
    )


def _check_drawn(
    collection: Collection, config: DataConfig, parts: dict[str, np.ndarray], groups: np.ndarray
) -> None:
    if not (len(parts["val"]) and len(parts["train"])):
        alike = len(np.unique(groups)) < len(groups)
        note = ", where the copies of a picture, or a table's group, count as one" if alike else ""
        raise CnnjaxError(f"too few images to hold any out for validation: a class needs two{note}")
    held, kept = (collection.labels[parts[name]] for name in ("val", "train"))
    if config.split == "last" and not np.isin(held, kept).all():
        raise CnnjaxError("data.split=last would hold out whole classes, since this data is sorted")


def _lots(collection: Collection, pool: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random number for each image. A file's follows from its content, so that renaming,
    adding or removing files leaves the others where they were."""
    if not collection.files:
        return rng.permutation(len(pool)).astype(np.uint64)
    return collection.identity.ids[pool] * (rng.integers(2**64, dtype=np.uint64) | np.uint64(1))


def _before(classes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For entries sorted by class, the total size of the earlier ones in the same class."""
    starts = np.cumsum(sizes) - sizes
    return starts - starts[np.searchsorted(classes, classes)]


class Units(NamedTuple):
    """The groups of images that no split may divide. Most hold a single image."""

    of_image: np.ndarray
    sizes: np.ndarray
    classes: np.ndarray
    """The rarest class in each."""
    lots: np.ndarray

    @classmethod
    def of(cls, groups: np.ndarray, labels: np.ndarray, lots: np.ndarray) -> "Units":
        order = np.lexsort((lots, np.bincount(labels)[labels]))
        _, first, sizes = np.unique(groups[order], return_index=True, return_counts=True)
        leaders = order[first]
        return cls(np.searchsorted(groups[leaders], groups), sizes, labels[leaders], lots[leaders])

    def share(self, fraction: float, avoided: np.ndarray) -> np.ndarray:
        """Which images are held out: a share of each class, at least one unit, never its last."""
        totals = np.bincount(self.classes, self.sizes)[self.classes]
        wanted = np.maximum(np.round(totals * fraction), 1)
        excess = np.maximum(self.sizes - wanted, 0)
        shunned = np.bincount(self.of_image, avoided) > 0
        order = np.lexsort((self.lots, excess, shunned, self.classes))
        sizes = self.sizes[order]
        before = _before(self.classes[order], sizes)
        held = np.empty(len(order), bool)
        held[order] = (before == 0) | (before + sizes / 2 <= wanted[order])
        held[order] &= before + sizes < totals[order]
        return held[self.of_image]

    def folds(self, count: int) -> np.ndarray:
        """Each image's fold. Units go, largest first, where their class has the fewest images."""
        if len(self.sizes) < count:
            raise CnnjaxError(f"data.folds={count} needs as many different images, or groups")
        folds, totals = np.empty(len(self.sizes), int), [0] * count
        order = np.lexsort((self.lots, -self.sizes, self.classes))
        for units in np.split(order, np.flatnonzero(np.diff(self.classes[order])) + 1):
            loads = [(0, totals[fold], fold) for fold in range(count)]
            for unit, size in zip(units.tolist(), self.sizes[units].tolist(), strict=True):
                own, total, fold = min(loads)
                folds[unit], totals[fold] = fold, total + size
                loads[fold] = own + size, total + size, fold
        return folds[self.of_image]


def _limited(collection: Collection, train: np.ndarray, limit: int) -> np.ndarray:
    """`limit` images, in the classes' proportions. A larger limit holds all of a smaller one's."""
    labels = collection.labels[train]
    counts = np.bincount(labels)
    if limit < np.count_nonzero(counts):
        raise CnnjaxError(f"data.limit={limit} is less than the {np.count_nonzero(counts)} classes")
    lots = _lots(collection, np.arange(len(collection.labels)), np.random.default_rng([0, 1]))
    order = np.lexsort((lots[train], labels))
    rank = _before(labels[order], np.ones(len(order), int))
    turn = np.where(rank == 0, 0, (rank + 0.5) / counts[labels[order]])
    return np.sort(train[order[np.argsort(turn, kind="stable")[:limit]]])
