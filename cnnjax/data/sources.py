"""From the data settings, or a user's own arrays, to a collection of images."""

import dataclasses
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

from cnnjax.config import DataConfig
from cnnjax.data.arrays import identified, supply_arrays
from cnnjax.data.cache import Supply, cached, file_stamp, writable_cache
from cnnjax.data.dataset import SPLIT_NAMES, SPLITS, Collection
from cnnjax.data.folder import list_folder
from cnnjax.data.idx import find_idx, supply_idx
from cnnjax.data.listing import Listing, load_listing
from cnnjax.data.npz import supply_npz
from cnnjax.data.preparation import Preparation, Request
from cnnjax.data.standard import STANDARD, mnist5k_file, supply_cifar10, supply_mnist5k
from cnnjax.data.stored import Stored
from cnnjax.data.table import list_table
from cnnjax.errors import CnnjaxError, check_choice
from cnnjax.files import absolute, digest
from cnnjax.geometry import Shape

SHAPE_LIMIT = 4096
Found = Listing | tuple[list[Path], Callable[[], Supply]]
"""Image files, or else the files to watch for changes and how to read them."""


def load_collection(
    config: DataConfig, like: Shape | Preparation | None, arrays: Any = None
) -> Collection:
    """The source's images at a shape, or prepared as a model's were, or else at their own shape.

    `arrays` is data given in Python.
    """
    if isinstance(like, Preparation):
        request = Request(like.shape, like.fit, like)
    else:
        request = Request(like and tuple(like), config.fit)
    if request.shape and max(request.shape) > SHAPE_LIMIT:
        raise CnnjaxError(f"data.shape is limited to {SHAPE_LIMIT} on each side")
    if config.source == "arrays":
        return supply_arrays(_splits(arrays), request).in_memory()
    return _load(config, request)


def _path(config: DataConfig) -> Path | None:
    path = None if config.path is None else absolute(config.path)
    if path and not path.exists():
        raise CnnjaxError(f"data.path {config.path} does not exist")
    return path


def list_files(config: DataConfig) -> Listing:
    if not (path := _path(config)):
        raise CnnjaxError(f"data={config.source} needs data.path")
    return cast(Listing, LOCAL[config.source](path, Request()))


def _load(config: DataConfig, request: Request) -> Collection:
    source, path = config.source, _path(config)
    if config.name is not None and source != "tfds":
        raise CnnjaxError(f"data.name goes with data=tfds, not with data={source}")
    if source == "tfds":
        return _load_tfds(config, path, request)
    if source == "mnist5k":
        if path:
            raise CnnjaxError("data.path needs a source, such as data=folder, data=npz or data=idx")
        stamp = file_stamp([mnist5k_file()])
        return cached([source], request, stamp, lambda: supply_mnist5k(request))
    if path:
        return dataclasses.replace(_load_local(config, path, request), place=digest(str(path)))
    if source not in STANDARD:
        raise CnnjaxError(f"data={source} needs data.path")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (writable_cache("downloads") or Path(scratch)) / source
        whole = cached([source], Request(), "published", lambda: _download(config, folder))
    if request.fit == "stretch" and request.is_met_by(whole.preparation):
        return whole
    return cached([source, "resized"], request, whole.fingerprint, lambda: _resized(whole, request))


def _load_tfds(config: DataConfig, path: Path | None, request: Request) -> Collection:
    name = config.name
    if name is None:
        raise CnnjaxError("data=tfds needs data.name, such as data.name=kmnist")
    if name in STANDARD and name != "mnist5k" and not path:  # these need no TensorFlow
        return _load(config.model_copy(update={"source": name, "name": None}), request)

    def supply() -> Supply:
        from cnnjax.data.tfds import supply_tfds

        return supply_tfds(name, path, request)

    stamp = file_stamp(sorted(path.glob(f"{name.partition(':')[0]}/**/*")) if path else [])
    return cached(["tfds", name, str(path)], request, stamp, supply)


def _load_local(config: DataConfig, path: Path, request: Request) -> Collection:
    found = LOCAL[config.source](path, request)
    if isinstance(found, Listing):
        return load_listing(["files", str(path)], found, request)
    files, supply = found
    name = STANDARD[config.source].named if config.source in STANDARD else lambda own: own
    return cached([config.source, str(path)], request, file_stamp(files), lambda: name(supply()))


def _cifar10(path: Path, request: Request) -> Found:
    found = [*path.glob("*.bin"), *path.glob("*/*batch*.bin"), *path.glob("*binary.tar*")]
    files = sorted(found) if path.is_dir() else [path]
    return (files, lambda: supply_cifar10(files, request)) if files else list_folder(path)


def _idx(path: Path, request: Request) -> Found:
    if not (files := find_idx(path)):
        raise CnnjaxError(f"{path} is not a folder of IDX files such as train-images-idx3-ubyte.gz")
    return list(files.values()), lambda: supply_idx(files, request)


LOCAL: dict[str, Callable[[Path, Request], Found]] = {
    "folder": lambda path, request: list_folder(path),
    "csv": lambda path, request: list_table(path),
    "npz": lambda path, request: ([path], lambda: supply_npz(path, request)),
    "cifar10": _cifar10,
    **dict.fromkeys(("idx", "mnist", "fashion_mnist"), _idx),
}
"""How each source reads `data.path`."""


def _download(config: DataConfig, folder: Path) -> Supply:
    from cnnjax.data.downloads import download

    files = download(config.source, config.mirror, folder)  # the cache's lock is held
    if config.source == "cifar10":
        return STANDARD["cifar10"].named(supply_cifar10(files, Request()))
    return STANDARD[config.source].named(supply_idx(find_idx(folder), Request()))


def _resized(whole: Collection, request: Request) -> Supply:
    labels = {split: whole.labels[index] for split, index in whole.indices().items()}
    preparation = request.settle(whole.preparation.shape, lambda: None)
    blocks = identified(Stored.of("images", whole.images), preparation)
    return Supply(preparation, whole.classes, labels, blocks)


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
