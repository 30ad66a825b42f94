"""The image classification sets of TensorFlow Datasets."""

import importlib
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cnnjax.data import depth
from cnnjax.data.cache import Supply
from cnnjax.data.copies import thumbnails
from cnnjax.data.dataset import SPLIT_NAMES, SPLITS
from cnnjax.data.finding import SAMPLED_FILES, typical_shape
from cnnjax.data.identity import Block, row_ids
from cnnjax.data.preparation import Request
from cnnjax.data.resizing import fit, from_array
from cnnjax.data.tfds_setup import check_reachable, fetching, import_tfds
from cnnjax.errors import CnnjaxError
from cnnjax.files import cache_folder


def supply_tfds(name: str, data_dir: Path | None, request: Request) -> Supply:
    if not re.fullmatch(r"\w+(/[\w.+-]+)?(:[\d.*]+)?", name):
        raise CnnjaxError(f"data.name='{name}' is not of the form NAME, NAME/CONFIG or NAME:1.0.0")
    with fetching(name, "With a prepared copy on this machine, add data.path=TFDS_DATA_DIR."):
        try:
            splits = _open_splits(name, data_dir or cache_folder("tfds"))
        except Damaged as damage:
            if data_dir:
                raise CnnjaxError(f"TFDS's copy of {name} is damaged: {damage}") from None
            shutil.rmtree(damage.args[0])
            splits = _open_splits(name, cache_folder("tfds"))
    image_key, classes, sources, labels = splits
    if not sources:
        raise CnnjaxError(f"{name} has no labelled train, validation or test split")
    first = next(iter(sources.values()))
    sample = [first[row][image_key] for row in range(min(len(first), SAMPLED_FILES))]
    shape = typical_shape([image.shape[:2] for image in sample], colour=sample[0].shape[2] > 1)
    deep = sample[0].dtype != np.uint8
    preparation = request.settle(
        shape, lambda: depth.fit_scale(depth.sampled(sample, 4096)) if deep else None
    )
    scale = preparation.scale or (depth.UNIT if sample[0].dtype.kind == "f" else depth.WORD)

    def blocks() -> Iterator[Block]:
        for source in sources.values():
            for example in source:
                raw = example[image_key][None]
                raw = (
                    raw.swapaxes(1, 2) if name.startswith("emnist") else raw
                )  # as in its IDX files
                levels = depth.eight_bits(raw, scale) if deep else raw
                prepared = fit(from_array(levels[0]), preparation)[None]
                yield Block(prepared, row_ids(raw), row_ids(prepared), thumbnails(levels))

    return Supply(preparation, classes, labels, blocks())


class Damaged(Exception):
    """The folder of a prepared data set that cannot be read whole."""


def _open_splits(name: str, data_dir: Path) -> tuple[str, tuple[str, ...], dict, dict]:
    """The images' key, the class names, and each labelled split's examples and labels."""
    tfds = import_tfds()
    builder = _builder(tfds, name, data_dir)
    image_key, label_key = _keys(tfds, builder)
    if not builder.is_prepared():
        for url in list(builder.url_infos or ())[:1]:
            check_reachable(url)
        options = tfds.download.DownloadConfig(try_download_gcs=False)
        builder.download_and_prepare(download_config=options, file_format="array_record")
    if builder.info.file_format not in tfds.core.FileFormat.with_random_access():
        raise CnnjaxError(
            f"{builder.data_dir} is not in TFDS's array_record format: leave out data.path, "
            f"or prepare a copy with `tfds build {name} --file_format=array_record`"
        )
    named = {SPLIT_NAMES[own]: own for own in builder.info.splits if own in SPLIT_NAMES}
    skip = {image_key: tfds.decode.SkipDecoding()}
    sources, labels = {}, {}
    for split in (split for split in SPLITS if split in named):
        try:
            undecoded = builder.as_data_source(named[split], decoders=skip)
            values = np.array([example[label_key] for example in undecoded])
        except (RuntimeError, IndexError, FileNotFoundError):
            raise Damaged(builder.data_dir) from None
        if len(values) != builder.info.splits[named[split]].num_examples:
            raise Damaged(builder.data_dir)
        if (values >= 0).all():  # competitions hide their test labels as -1
            sources[split], labels[split] = builder.as_data_source(named[split]), values
    return image_key, tuple(builder.info.features[label_key].names), sources, labels


def _builder(tfds: Any, name: str, data_dir: Path) -> Any:
    """Only the builders that TFDS ships or the user has imported: the rest need a cloud bucket."""
    importlib.import_module("tensorflow_datasets.image_classification")  # registers its builders
    importlib.import_module("tensorflow_datasets.image")
    parsed, options = tfds.core.naming.parse_builder_name_kwargs(name)
    try:
        kind = tfds.core.registered.imported_builder_cls(parsed.name)
    except tfds.core.DatasetNotFoundError:
        raise CnnjaxError(f"TFDS has no image data set called '{parsed.name}'") from None
    return kind(data_dir=data_dir, **options)


def _keys(tfds: Any, builder: Any) -> tuple[str, str]:
    features = builder.info.features
    keys = tuple(builder.info.supervised_keys or ("image", "label"))
    kinds = tfds.features.Image, tfds.features.ClassLabel
    if len(keys) != 2 or not all(
        isinstance(key, str) and key in features and isinstance(features[key], kind)
        for key, kind in zip(keys, kinds, strict=True)
    ):
        raise CnnjaxError(f"{builder.name} does not pair an image with a class label")
    return keys
