"""Image folders: one for each class, perhaps under train/, val/ and test/."""

import logging
import re
from pathlib import Path

import numpy as np

from cnnjax.data.cache import Supply, cached_at, file_stamp
from cnnjax.data.dataset import SPLIT_NAMES, SPLITS, Collection
from cnnjax.data.decoding import (
    FoundColour,
    decode_files,
    find_pictures,
    guess_shape,
    is_picture,
    visible,
)
from cnnjax.data.labels import number_classes
from cnnjax.errors import CnnjaxError
from cnnjax.geometry import Shape

log = logging.getLogger(__name__)
PICTURES_VERSION = 2
"""Raise this when the same image files would decode to different pixels or labels."""


def _classes(folder: Path) -> dict[str, list[str]]:
    entries = visible(folder)
    found = {entry.name: find_pictures(entry.path) for entry in entries if entry.is_dir()}
    if loose := sum(map(is_picture, entries)):
        log.warning("Leaving out %d images in %s that are in no class folder.", loose, folder)
    return {name: files for name, files in found.items() if files}


def _split_in(name: str) -> str:
    """The split that a name such as training_set speaks of, if any."""
    words = re.split(r"[\W_]+", name.lower())
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "")


def _has_folders(folder: Path) -> bool:
    return any(entry.is_dir() for entry in visible(folder))


def _split_folders(root: Path) -> dict[str, Path]:
    folders = [Path(entry.path) for entry in visible(root) if entry.is_dir()]
    named = {f: SPLIT_NAMES[f.name.lower()] for f in folders if f.name.lower() in SPLIT_NAMES}
    loosely = {
        folder: split
        for folder in folders
        if (split := _split_in(folder.name)) and (folder in named or find_pictures(folder))
    }
    if len(set(loosely.values())) > 1:
        alone = not any(find_pictures(folder) for folder in folders if folder not in loosely)
        if alone and not any(map(_has_folders, loosely)):
            raise CnnjaxError(f"the split folders in {root} need a folder for each class in them")
        if alone or all(map(_has_folders, loosely)):
            named = loosely
    # A folder called "train" that holds pictures of trains is a class.
    if not any(map(_has_folders, named)):
        return {"train": root}
    splits = {split: folder for folder, split in named.items()}
    if others := [f.name for f in folders if f not in splits.values() and find_pictures(f)]:
        raise CnnjaxError(
            f"{root} has split folders, but also {', '.join(others)}: "
            "keep either class folders there, or one each of train, val and test"
        )
    return {name: splits[name] for name in SPLITS if name in splits}


def load_folder(root: Path, shape: Shape | None) -> Collection:
    if not root.is_dir():
        raise CnnjaxError(f"{root} is not a folder")
    found = {name: _classes(folder) for name, folder in _split_folders(root).items()}
    found = {name: classes for name, classes in found.items() if classes}
    if not found:
        raise CnnjaxError(f"{root} has no images in class folders, such as {root}/cat/1.jpg")
    files = [file for classes in found.values() for paths in classes.values() for file in paths]

    def supply(shape: Shape, expect_grey: bool = False) -> Supply:
        names = {
            split: np.repeat(list(classes), [len(paths) for paths in classes.values()])
            for split, classes in found.items()
        }
        return Supply(shape, *number_classes(names), decode_files(files, shape, expect_grey))

    def guessed() -> Supply:
        guess = guess_shape(files)
        return supply(guess, expect_grey=guess[2] == 1)

    entry = ["folder", str(root)], shape, f"{PICTURES_VERSION} {file_stamp(files)}"
    try:
        return cached_at(*entry, lambda: supply(shape) if shape else guessed())
    except FoundColour:
        return cached_at(*entry, lambda: supply((*guess_shape(files)[:2], 3)))
