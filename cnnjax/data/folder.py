"""Image folders: one for each class, perhaps with train/, val/ and test/ above or inside."""

import os
import re
from collections.abc import Iterator, Sequence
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
NO_CLASS = re.compile(r"un(labell?ed|sorted)|test(ing)?|val(idation)?", re.I)
COPY_MARK = re.compile(r"^copy of |[\s_-]+copy( \d+| \(\d+\))?$| ?\(\d+\)$", re.I)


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


def check_classes(classes: Sequence[str]) -> None:
    """For training. A model that already has such classes can still be evaluated."""
    spellings: dict[str, str] = {}
    for name in classes:
        if NO_CLASS.fullmatch(name):
            raise CnnjaxError(
                f"the folder '{name}' does not look like a class: move it out, or rename it"
            )
        # A single letter's case may be what it names.
        plain = re.sub(r"(?<=[a-z])[\s_-]+(?=[a-z])", "", name.casefold()) if name[1:] else name
        original = COPY_MARK.sub("", name)
        first = spellings.setdefault(plain, name)
        first = original if first == name and original in classes else first
        if first != name:
            raise CnnjaxError(
                f"the folders '{first}' and '{name}' look like one class: merge them, or rename "
                "one if they are two"
            )


def _placed(folder: Path, images: list[str], split: str) -> Iterator[tuple[str, str, str]]:
    """Each image of a class folder, with its split and any other folder that it lies in there."""
    start = len(os.fspath(folder)) + 1
    paths = [file[start:].split(os.sep)[:-1] for file in images]  # noqa: PTH206 (Path is slow)
    inner = {path[0]: _split_in(path[0]) for path in paths if path} if split == "train" else {}
    if len(set(inner.values()) - {""}) < 2:  # alone, test_track is no split
        inner = {name: SPLIT_NAMES.get(name.lower(), "") for name in inner}
    for file, path in zip(images, paths, strict=True):
        own = inner.get(path[0]) if path else None
        yield file, own or split, "/".join(path[: 1 + bool(own)]) if path[bool(own) :] else ""


def _doubts(folder: Path, files: dict[str, list[str]], inner: dict[str, set[str]]) -> Iterator[str]:
    """About a folder of class folders, given the files of each, and where its images lie."""
    if loose := sum(is_picture(entry.name) and not entry.is_dir() for entry in visible(folder)):
        yield f"Leaving out {counted(loose, 'image')} in {folder}, in no class folder."
    if unread := [f for own in files.values() for f in own if f.lower().endswith(UNREAD_IMAGES)]:
        yield f"Leaving out {counted(len(unread), 'file')} of an unread kind: {some(unread)}."
    if empty := [name for name in files if name not in inner]:
        yield f"Leaving out {some(empty)} in {folder}, with no images."
    if nested := [name for name, below in inner.items() if any(below)]:
        name = nested[0]
        folders = [f"{name}/{each}" for each in sorted(inner[name]) if each]
        yield (
            f"The folders inside {some(nested)} are neither classes nor splits: "
            f"all of {some(folders)} count as {name}."
        )


def list_folder(root: Path) -> Listing:
    if not root.is_dir():
        advice = "; for a table of labels, use data=csv" if root.suffix.lower() == ".csv" else ""
        raise CnnjaxError(f"{root} is not a folder{advice}")
    listing, splits = Listing([], {}), _split_folders(root)
    if root not in splits.values():
        listing.doubts.extend(_doubts(root, {}, {}))
    found: dict[str, list[tuple[str, str]]] = {split: [] for split in SPLITS}
    for outer, folder in splits.items():
        files = {entry.name: find_files(entry.path) for entry in visible(folder) if entry.is_dir()}
        inner: dict[str, set[str]] = {}
        for name, own in files.items():
            for file, split, below in _placed(folder / name, list(filter(is_picture, own)), outer):
                found[split].append((file, name))
                inner.setdefault(name, set()).add(below)
        listing.doubts.extend(_doubts(folder, files, inner))
    for split, pairs in found.items():
        if pairs:
            listing.files.extend(file for file, _ in pairs)
            listing.labels[split] = [name for _, name in pairs]
    if not listing.files:
        raise CnnjaxError(f"{root} has no images in class folders, such as {root}/cat/1.jpg")
    return listing
