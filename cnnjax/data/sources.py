"""From the data settings, or a user's own arrays and files, to images."""

import dataclasses
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cnnjax.config import DataConfig
from cnnjax.data.arrays import Stored, as_array, check_one_scale, pixels, supply_arrays
from cnnjax.data.cache import Supply, cached, cached_at, file_stamp
from cnnjax.data.dataset import SPLIT_NAMES, SPLITS, Collection
from cnnjax.data.decoding import decode_files, expand
from cnnjax.data.folder import load_folder
from cnnjax.data.idx import find_idx, supply_idx
from cnnjax.data.npz import supply_npz
from cnnjax.data.pictures import as_viewed
from cnnjax.data.standard import STANDARD, mnist5k_file, supply_cifar10, supply_mnist5k
from cnnjax.errors import CnnjaxError, check_choice
from cnnjax.files import absolute, cache_folder, digest
from cnnjax.geometry import Shape

SHAPE_LIMIT = 4096


def load_collection(config: DataConfig, shape: Shape | None, arrays: Any = None) -> Collection:
    """The source's images at `shape`, or else at their own. `arrays` is data given in Python."""
    source = config.source
    if shape and max(shape) > SHAPE_LIMIT:
        raise CnnjaxError(f"data.shape is limited to {SHAPE_LIMIT} on each side")
    if source == "arrays":
        return supply_arrays(_splits(arrays), shape).in_memory()
    if config.name is not None and source != "tfds":
        raise CnnjaxError(f"data.name goes with data=tfds, not with data={source}")
    path = None if config.path is None else absolute(config.path)
    if path and not path.exists():
        raise CnnjaxError(f"data.path {config.path} does not exist")
    if source == "tfds":
        return _load_tfds(config, path, shape)
    if source == "mnist5k":
        if path:
            raise CnnjaxError("data.path needs a source, such as data=folder, data=npz or data=idx")
        return cached_at(
            [source], shape, file_stamp([mnist5k_file()]), lambda: supply_mnist5k(shape)
        )
    if path:
        return dataclasses.replace(_load_local(source, path, shape), place=digest(str(path)))
    if source not in STANDARD:
        raise CnnjaxError(f"data={source} needs data.path")
    whole = cached([source], "published", lambda: _download(source, config.mirror))
    if shape in (None, whole.images.shape[1:]):
        return whole
    return cached_at([source], shape, whole.fingerprint, lambda: _resized(whole, shape))


def _load_tfds(config: DataConfig, path: Path | None, shape: Shape | None) -> Collection:
    name = config.name
    if name is None:
        raise CnnjaxError("data=tfds needs data.name, such as data.name=kmnist")
    if name in STANDARD and name != "mnist5k" and not path:  # these need no TensorFlow
        return load_collection(config.model_copy(update={"source": name, "name": None}), shape)

    def supply() -> Supply:
        from cnnjax.data.tfds import supply_tfds

        return supply_tfds(name, path, shape)

    stamp = file_stamp(sorted(path.glob(f"{name.partition(':')[0]}/**/*")) if path else [])
    return cached_at(["tfds", name, str(path)], shape, stamp, supply)


def _load_local(source: str, path: Path, shape: Shape | None) -> Collection:
    if source == "npz":
        files = [path]
    elif source == "cifar10":
        found = [*path.glob("*.bin"), *path.glob("*/*batch*.bin"), *path.glob("*binary.tar*")]
        files = sorted(found) if path.is_dir() else [path]
    else:
        files = [] if source == "folder" else list(find_idx(path).values())
    if not files and source in ("folder", "cifar10"):
        return load_folder(path, shape)
    if not files:
        raise CnnjaxError(f"{path} is not a folder of IDX files such as train-images-idx3-ubyte.gz")
    stamp = file_stamp(files)
    return cached_at([source, str(path)], shape, stamp, lambda: _supply(source, path, files, shape))


def _supply(source: str, path: Path, files: list[Path], shape: Shape | None) -> Supply:
    if source == "npz":
        return supply_npz(path, shape)
    supply = (
        supply_cifar10(files, shape) if source == "cifar10" else supply_idx(find_idx(path), shape)
    )
    return STANDARD[source].named(supply) if source in STANDARD else supply


def _download(source: str, mirror: str | None) -> Supply:
    from cnnjax.data.tfds import download

    # The cache's lock is held. What an earlier attempt left here is not to be trusted.
    folder = cache_folder("downloads") / source
    shutil.rmtree(folder, ignore_errors=True)
    return _supply(source, folder, list(download(source, mirror, folder).values()), None)


def _resized(whole: Collection, shape: Shape) -> Supply:
    labels = {split: whole.labels[index] for split, index in whole.indices().items()}
    return Supply(shape, whole.classes, labels, pixels(Stored.of("images", whole.images), shape))


def _splits(data: Any) -> dict[str, tuple[Stored, Any]]:
    """(images, labels), Keras's (train, test) pair of those, or a mapping from split names."""
    if isinstance(data, tuple | list) and len(data) == 2:
        nested = all(isinstance(part, tuple) and len(part) == 2 for part in data)
        data = {"train": data[0], "test": data[1]} if nested else {"train": data}
    if not isinstance(data, Mapping):
        raise CnnjaxError("data must be a name, (images, labels), or such pairs by split")
    for name in data:
        check_choice("split", name, SPLIT_NAMES)
    pairs = {SPLIT_NAMES[name]: pair for name, pair in data.items()}
    return {
        split: (Stored.of(f"the {split} images", pairs[split][0]), pairs[split][1])
        for split in SPLITS
        if split in pairs
    }


def image_blocks(images: Any, shape: Shape) -> Iterator[np.ndarray]:
    """Files, their bytes, folders, Pillow images or an array of images, as uint8 (N, *shape)."""
    images = [images] if isinstance(images, str | os.PathLike | bytes | Image.Image) else images

    def are(kind: Any) -> bool:
        return isinstance(images, Sequence) and all(isinstance(image, kind) for image in images)

    if are(str | os.PathLike):
        return decode_files(expand(images), shape)
    if are(bytes):
        return decode_files(images, shape)
    if are(Image.Image):
        return (as_viewed(image, shape)[None] for image in images)
    array = as_array("the array", images)
    array = array[None] if _is_one_image(array.shape, shape) else array
    check_one_scale(array)
    return pixels(Stored.of("the array", array), shape)


def _is_one_image(given: Shape, shape: Shape) -> bool:
    if given in (shape, shape[:2]) or (given == (shape[2], *shape[:2]) and shape[2] > 1):
        return True
    return len(given) == 3 and given[2] in (1, 3) and shape[1] > 3


def as_images(images: Any, shape: Shape) -> np.ndarray:
    return np.concatenate([np.zeros((0, *shape), np.uint8), *image_blocks(images, shape)])
