"""Choose the images on which models may fairly be scored."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnnjax.data import Collection
from cnnjax.data.dataset import SKETCHES, SPLITS
from cnnjax.data.sketches import converted
from cnnjax.errors import CnnjaxError, check_choice
from cnnjax.inference import format1
from cnnjax.inference.model import Model

log = logging.getLogger(__name__)


class Roles(NamedTuple):
    """What one model knows of a collection."""

    splits: dict[str, np.ndarray]
    """For each of its own splits, whether each image was in it."""
    seen: np.ndarray
    """Whether each image is a training image, a copy of one, or in the group of one."""
    validated: np.ndarray
    """The same, for validation images."""
    unchanged: bool
    """Whether this is the very data that it was trained on."""

    @classmethod
    def of(cls, model: Model, collection: Collection) -> "Roles":
        unchanged = model.origin.get("content") == collection.fingerprint
        identity, everything = collection.identity, np.arange(len(collection.labels))
        if unchanged and not model.record:
            parts = format1.split(collection, model.origin["split"])
            splits = {name: np.isin(everything, parts[name]) for name in SPLITS}
        else:
            nothing = np.zeros(0, np.uint64)
            splits = {name: identity.found_in(model.record.get(name, nothing)) for name in SPLITS}
        for name, key in SKETCHES.items():
            if len(model.record.get(key, ())) and not unchanged:
                unknown = ~np.any(list(splits.values()), 0)
                splits[name][unknown] = converted(identity.sketches[unknown], model.record[key])
        groups = collection.groups
        seen, validated = (np.isin(groups, groups[splits[name]]) for name in ("train", "val"))
        return cls(splits, seen, validated, unchanged)


def training_images(model: Model, collection: Collection) -> tuple[int, ...]:
    """The indices of those that the model was trained on, their copies and their groups."""
    return tuple(np.flatnonzero(Roles.of(model, collection).seen).tolist())


class Selection(NamedTuple):
    split: str
    rows: np.ndarray
    seen: np.ndarray
    """For each of `rows`, whether it is a training image or a copy of one."""
    validated: int
    """How many of them were validation images, in a split that is not `val`."""
    left_out: int


def select(
    models: Sequence[Model], collections: Sequence[Collection], asked: str | None, own_data: bool
) -> Selection:
    """The split `asked`, or else the test images, or else all. Each model has its collection."""
    roles = [Roles.of(*pair) for pair in zip(models, collections, strict=True)]
    given, place = collections[0].indices(), collections[0].place or ""
    for model, own in zip(models, roles, strict=True):
        if "split" in model.origin and not own.unchanged:
            if own_data or model.origin.get("place") == place:
                _check_given(asked or "test", given)
            log.warning("A checkpoint of format 1 cannot tell if it was trained on any of these.")
    drawn_test = any(own.unchanged and own.splits["test"].any() for own in roles)
    split = asked or ("test" if "test" in given or drawn_test else "all")
    check_choice("split", split, (*SPLITS, "all"))
    if not len(rows := _rows(split, given, roles)):
        raise CnnjaxError(f"the {split} split has no images")
    if not asked and all(own.splits["val"][rows].all() for own in roles):
        split = "val"  # naming just these images asks for them
    kept = np.ones(len(rows), bool)
    for own in roles if asked not in ("train", "all") else ():
        # A split that came with the training data is scored whole, as published figures are.
        if not own.splits["val" if split == "val" else "test"][rows].all():
            kept &= ~(own.seen | (own.validated & (split != "val")))[rows]
    if not kept.any():
        raise CnnjaxError(
            f"all {len(rows):,} of these images were trained on, or validated on: name other "
            "data, or use --split all to score them anyway"
        )
    rows = rows[kept]
    seen = np.any([own.seen[rows] for own in roles], 0)
    validated = np.any([(own.splits["val"] & ~own.splits["test"])[rows] for own in roles], 0)
    return Selection(split, rows, seen, int(validated.sum()) * (split != "val"), int((~kept).sum()))


def _check_given(split: str, given: dict[str, np.ndarray]) -> None:
    """A checkpoint of format 1 cannot tell its images in data that has changed."""
    if split not in (*given, "all"):
        raise CnnjaxError(
            "the data has changed since this run, so its held-out images are unknown: name other "
            "data, or use --split all to score the training images too"
        )


def _rows(split: str, given: dict[str, np.ndarray], roles: list[Roles]) -> np.ndarray:
    if split == "all":
        return np.arange(len(roles[0].seen))
    unchanged = [own for own in roles if own.unchanged]
    if split in given and not unchanged:
        return given[split]
    pool = given.get(split, given.get("train", np.zeros(0, int)))
    knowing = unchanged or [own for own in roles if own.seen.any()] or roles
    return pool[np.all([own.splits[split][pool] for own in knowing], 0)]
