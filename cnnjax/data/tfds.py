"""TensorFlow Datasets: its downloader and checksums, and its image classification sets."""

import functools
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import requests

from cnnjax.data.cache import Supply
from cnnjax.data.dataset import SPLIT_NAMES, SPLITS
from cnnjax.data.decoding import SAMPLED_FILES, typical_shape
from cnnjax.data.pictures import fit_array
from cnnjax.errors import CnnjaxError
from cnnjax.files import cache_folder
from cnnjax.geometry import Shape

CONNECT_SECONDS, STALLED_SECONDS = 4, 60
INSTALL_TENSORFLOW = "pip install tensorflow 'numpy<2.6'  (cnnjax's `tensorflow` extra)"


@functools.cache
def _tfds() -> Any:
    """TFDS, with its look-ups of Google's cloud turned off."""
    os.environ["NO_GCE_CHECK"] = "true"
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.download import downloader
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True
    # It offers no setting for these, and would wait for ever on a stalled connection.
    downloader.MAX_RETRIES = 2
    timeouts = CONNECT_SECONDS, STALLED_SECONDS
    downloader._open_url = functools.partial(downloader._open_url, timeout=timeouts)
    return tfds


@contextmanager
def _fetching(name: str, advice: str) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):
            yield
    except CnnjaxError:
        raise
    except Exception as error:  # TFDS, requests and each builder have errors of their own
        missing = isinstance(error, ImportError) and "tensorflow" in str(error).lower()
        if missing and importlib.util.find_spec("tensorflow") is None:
            raise CnnjaxError(f"preparing {name} needs TensorFlow: {INSTALL_TENSORFLOW}") from None
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:300]
        raise CnnjaxError(f"could not fetch {name}: {reason}\n{advice}") from None


def _check_reachable(url: str) -> None:
    """TFDS itself would retry for minutes."""
    if url.startswith("http"):
        try:
            requests.head(url, timeout=CONNECT_SECONDS)
        except requests.RequestException as error:
            raise OSError(f"cannot reach {url} ({type(error).__name__})") from None


def download(name: str, mirror: str | None, into: Path) -> dict[str, Path]:
    """The files that TFDS registers for a data set, by name, checked against its checksums."""
    advice = f"With the files on this machine, add data.path=FOLDER to data={name}."
    with _fetching(name, advice):
        tfds = _tfds()
        checksums = tfds.core.tfds_path("url_checksums") / f"{name}.txt"
        infos = tfds.core.download.checksums.load_url_infos(checksums)
        if mirror:
            infos = {f"{mirror.rstrip('/')}/{info.filename}": info for info in infos.values()}
        _check_reachable(next(iter(infos)))
        manager = tfds.download.DownloadManager(
            download_dir=into, url_infos=infos, force_checksums_validation=True
        )
        paths = manager.download({info.filename: url for url, info in infos.items()})
    return {filename: Path(path).rename(into / filename) for filename, path in paths.items()}


def supply_tfds(name: str, data_dir: Path | None, shape: Shape | None) -> Supply:
    if not re.fullmatch(r"\w+(/[\w.+-]+)?(:[\d.*]+)?", name):
        raise CnnjaxError(f"data.name='{name}' is not of the form NAME, NAME/CONFIG or NAME:1.0.0")
    with _fetching(name, "With a prepared copy on this machine, add data.path=TFDS_DATA_DIR."):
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
    sample = [first[row][image_key].shape for row in range(min(len(first), SAMPLED_FILES))]
    final = shape or typical_shape([size[:2] for size in sample], colour=sample[0][2] > 1)

    def blocks() -> Iterator[np.ndarray]:
        for source in sources.values():
            for example in source:
                yield fit_array(example[image_key], final)[None]

    return Supply(final, classes, labels, blocks())


class Damaged(Exception):
    """The folder of a prepared data set that cannot be read whole."""


def _open_splits(name: str, data_dir: Path) -> tuple[str, tuple[str, ...], dict, dict]:
    """The images' key, the class names, and each labelled split's examples and labels."""
    tfds = _tfds()
    builder = _builder(tfds, name, data_dir)
    image_key, label_key = _keys(tfds, builder)
    if not builder.is_prepared():
        for url in list(builder.url_infos or ())[:1]:
            _check_reachable(url)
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
