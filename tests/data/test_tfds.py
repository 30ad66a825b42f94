"""The real TFDS, with downloads from a server on loopback."""

import functools
import http.server
import importlib.util
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from cnnjax import CnnjaxError
from cnnjax.config import DataConfig
from cnnjax.data import load_collection
from cnnjax.data.tfds import _builder
from cnnjax.data.tfds_setup import import_tfds
from tests.helpers import unused_port

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def mirror(fashion_folder):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source, destination):
            server.served.append(self.path)
            destination.write(server.tamper(source.read()))

        def log_message(self, *arguments):
            pass

    handler = functools.partial(Handler, directory=fashion_folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.served, server.tamper = [], bytes
        server.url = f"http://127.0.0.1:{server.server_port}"
        config = DataConfig(source="fashion_mnist", mirror=server.url)
        server.load = lambda shape=None: load_collection(config, shape)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


LOAD = """
import sys
from cnnjax.config import DataConfig
from cnnjax.data import load_collection

print(load_collection(DataConfig(source="fashion_mnist", mirror=sys.argv[1]), None).fingerprint)
"""


def test_two_processes_at_once_download_once_and_later_loads_ask_for_nothing(mirror):
    command = [sys.executable, "-c", LOAD, mirror.url]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in "ab"]
    printed = [process.communicate()[0].decode().strip() for process in both]
    first = mirror.load()
    assert printed == [first.fingerprint] * 2
    assert len(mirror.served) == 4
    assert first.counts == {"train": 60_000, "test": 10_000}
    assert first.classes[first.labels[0]] == "Ankle boot"
    assert first.images[:60_000].mean() == pytest.approx(72.94, abs=0.01)


@pytest.mark.parametrize(
    "tamper", [lambda b: b[: len(b) // 2], lambda b: b[:-1] + b"?"], ids=["cut", "changed"]
)
def test_a_bad_download_is_refused_and_leaves_nothing_wrong(mirror, tamper):
    mirror.tamper = tamper
    with pytest.raises(CnnjaxError, match="could not fetch fashion_mnist"):
        mirror.load()
    mirror.tamper = bytes
    assert len(mirror.load().labels) == 70_000


def test_without_a_network_the_error_points_at_local_files():
    config = DataConfig(source="mnist", mirror=f"http://127.0.0.1:{unused_port()}")
    with pytest.raises(CnnjaxError, match=r"(?s)cannot reach.*data\.path=FOLDER"):
        load_collection(config, None)


def test_local_files_stand_in_for_a_download(mnist_folder):
    data = load_collection(DataConfig(source="mnist", path=str(mnist_folder)), None)
    assert data.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert data.counts == {"train": 60_000, "test": 10_000}


@pytest.fixture(scope="module")
def builders():
    tfds = import_tfds()

    class Squares(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        url_infos = None

        def _info(self):
            features = {
                "picture": tfds.features.Image(shape=(None, None, 3)),
                "kind": tfds.features.ClassLabel(names=["dark", "light"]),
            }
            features = tfds.features.FeaturesDict(features)
            return tfds.core.DatasetInfo(
                builder=self, features=features, supervised_keys=("picture", "kind")
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples(9), "validation": self._generate_examples(4)}

        def _generate_examples(self, count):
            from PIL import Image

            for number in range(count):
                Image.new("RGB", (5 + number % 3, 4), (200 * (number % 2),) * 3).save(
                    f"{number}.png"
                )
                yield number, {"picture": f"{number}.png", "kind": number % 2}

    class NeedsTensorflow(Squares):
        VERSION = tfds.core.Version("1.0.0")

        def _generate_examples(self, count):
            from tensorflow_datasets.core.utils.lazy_imports_utils import tensorflow as tf

            yield tf.io.gfile.GFile("missing")


def test_stock_builders_are_found():
    assert _builder(import_tfds(), "kmnist", Path("none")).info.features["label"].num_classes == 10


def test_any_image_classification_set(builders):
    data = load_collection(DataConfig(source="tfds", name="squares"), None)
    assert (data.classes, data.counts) == (("dark", "light"), {"train": 9, "val": 4})
    assert data.images.shape == (13, 4, 6, 3)
    assert (data.images == np.uint8(200 * data.labels)[:, None, None, None]).all()


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda shard: os.truncate(shard, 100),
        lambda shard: shard.write_bytes(b"?" * 2**17),
    ],
    ids=["missing", "cut", "overwritten"],
)
def test_a_damaged_copy_is_prepared_again_unless_it_is_the_users(builders, own_cache, damage):
    whole = load_collection(DataConfig(source="tfds", name="squares"), None).fingerprint
    shutil.rmtree(own_cache / "data")
    damage(next(own_cache.rglob("*-train.array_record*")))
    shutil.copytree(own_cache / "tfds", "mine")
    assert load_collection(DataConfig(source="tfds", name="squares"), None).fingerprint == whole
    with pytest.raises(CnnjaxError, match=r"damaged: .*mine/squares/1\.0\.0"):
        load_collection(DataConfig(source="tfds", name="squares", path="mine"), None)
    info = Path("mine/squares/1.0.0/dataset_info.json")
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    with pytest.raises(CnnjaxError, match="not in TFDS's array_record format"):
        load_collection(DataConfig(source="tfds", name="squares", path="mine"), None)


@pytest.mark.skipif(
    importlib.util.find_spec("tensorflow") is not None, reason="TensorFlow is installed"
)
def test_a_set_that_needs_tensorflow_says_how_to_install_it(builders):
    with pytest.raises(CnnjaxError, match="needs TensorFlow: pip install tensorflow"):
        load_collection(DataConfig(source="tfds", name="needs_tensorflow"), None)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mnits", "no image data set called 'mnits'"),
        ("huggingface:mnist", "not of the form"),
        ("lsun", "does not pair"),
    ],
)
def test_names_that_cannot_work(name, message):
    with pytest.raises(CnnjaxError, match=message):
        load_collection(DataConfig(source="tfds", name=name), None)


def test_a_folder_serves_as_a_mirror_and_is_checked(fashion_folder, own_cache):
    mirror = Path(shutil.copytree(fashion_folder, "my mirror")).absolute()
    config = DataConfig(source="fashion_mnist", mirror=mirror.as_uri())
    assert len(load_collection(config, None).labels) == 70_000
    (mirror / "t10k-labels-idx1-ubyte.gz").write_bytes(b"changed")
    shutil.rmtree(own_cache / "data")
    assert len(load_collection(config, None).labels) == 70_000  # the download is still whole
    shutil.rmtree(own_cache)
    with pytest.raises(CnnjaxError, match=r"t10k-labels.* does not have the published checksum"):
        load_collection(config, None)


def test_tfds_asks_no_cloud_and_gives_up_on_a_stalled_download(monkeypatch):
    import_tfds()
    from tensorflow_datasets.core.download import downloader
    from tensorflow_datasets.core.utils import gcs_utils

    monkeypatch.setattr(gcs_utils, "exists", lambda path: pytest.fail(f"it looked for {path}"))
    assert not gcs_utils.is_dataset_on_gcs("mnist/3.0.1")
    assert downloader._open_url.keywords == {"timeout": (4, 60)}
    monkeypatch.delattr(downloader, "_open_url")
    assert import_tfds.__wrapped__() is import_tfds()
