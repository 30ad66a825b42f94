"""Image folders: one for each class, perhaps under train/, val/ and test/."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from cnnjax.data.dataset import SPLIT_NAMES, SPLITS
from cnnjax.data.doubts import some
from cnnjax.data.finding import find_files, find_pictures, is_picture, visible
from cnnjax.data.listing import Listing
from cnnjax.errors import CnnjaxError
from cnnjax.text import counted

UNREAD_IMAGES = tuple(
    f".{suffix}"
    for suffix in "dcm nii jp2 jxl svg psd tga exr fits dng cr2 cr3 nef arw raw npy".split()  # noqa: SIM905
)
NO_CLASS = re.compile(r"un(labell?ed|sorted)|(.* )?copy( of .*| \d+)?|.* \(\d+\)", re.I)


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


def _doubts(
    folder: Path, files: dict[str, list[str]], images: dict[str, list[str]]
) -> Iterator[str]:
    """About a folder of class folders, given all the files and the images of each."""
    if loose := sum(is_picture(entry.name) and not entry.is_dir() for entry in visible(folder)):
        yield f"Leaving out {counted(loose, 'image')} in {folder}, in no class folder."
    if unread := [f for own in files.values() for f in own if f.lower().endswith(UNREAD_IMAGES)]:
        yield f"Leaving out {counted(len(unread), 'file')} of an unread kind: {some(unread)}."
    if empty := [name for name in files if name not in images]:
        yield f"Leaving out {some(empty)} in {folder}, with no images."
    if odd := [name for name in images if name.lower() in SPLIT_NAMES or NO_CLASS.fullmatch(name)]:
        yield f"Taking {some(odd)} in {folder} as {'classes' if odd[1:] else 'a class'}."
    spellings: dict[str, str] = {}
    for name in images:
        first = spellings.setdefault(re.sub(r"[\s_-]+", "", name).casefold() or name, name)
        if first != name and len(name) > 1:
            yield f"Taking '{first}' and '{name}' in {folder} as two classes."
    inner = {}
    for name, own in images.items():
        start = len(os.fspath(folder / name)) + 1
        if below := {file[start:].partition(os.sep)[0] for file in own if os.sep in file[start:]}:
            inner[name] = sorted(below)
    if inner:
        name, folders = next(iter(inner.items()))
        yield (
            f"The folders inside {some(list(inner))} are neither classes nor splits: "
            f"all of {some([f'{name}/{each}' for each in folders])} count as {name}."
        )


def list_folder(root: Path) -> Listing:
    if not root.is_dir():
        advice = "; for a table of labels, use data=csv" if root.suffix.lower() == ".csv" else ""
        raise CnnjaxError(f"{root} is not a folder{advice}")
    listing, splits = Listing([], {}), _split_folders(root)
    if root not in splits.values():
        listing.doubts.extend(_doubts(root, {}, {}))
    for split, folder in splits.items():
        files = {entry.name: find_files(entry.path) for entry in visible(folder) if entry.is_dir()}
        images = {name: list(filter(is_picture, own)) for name, own in files.items()}
        images = {name: own for name, own in images.items() if own}
        listing.doubts.extend(_doubts(folder, files, images))
        for name, own in images.items():
            listing.files.extend(own)
            listing.labels.setdefault(split, []).extend([name] * len(own))
    if not listing.files:
        raise CnnjaxError(f"{root} has no images in class folders, such as {root}/cat/1.jpg")
    return listing
