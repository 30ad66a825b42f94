"""Data that cannot fit is refused before it is written, and no cache is needed."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import cnnjax as cj
from cnnjax.config import DataConfig
from cnnjax.data import cache, load_collection
from tests.data.samples import dataset, noise, save_scenes


def test_the_disk_is_reckoned_before_anything_is_written(own_cache, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=50 * 10**9))
    with pytest.raises(cj.CnnjaxError, match=r"take 117\.6 GB, and there are 50\.0 GB free"):
        load_collection(DataConfig(), (2800, 2800, 3))
    assert sum(file.stat().st_size for file in own_cache.rglob("*") if file.is_file()) == 0


def test_memory_is_reckoned_for_arrays(monkeypatch):
    monkeypatch.setattr(cache, "memory_bytes", lambda: 10**8)
    with pytest.raises(cj.CnnjaxError, match=r"take 0\.3 GB, and there are 0\.1 GB of memory"):
        dataset((noise(100), np.arange(100) % 2), shape=(1000, 1000, 3))


def test_data_loads_where_no_cache_can_be_made(own_cache, monkeypatch):
    save_scenes("data", range(12))
    want = dataset("data")
    Path("file").touch()  # not even root can make a folder in it
    monkeypatch.setenv("CNNJAX_CACHE", "file")
    got = dataset("data")
    assert (got.fingerprint, got.images.tolist()) == (want.fingerprint, want.images.tolist())


def test_a_read_only_cache_is_read_and_left_alone(own_cache, monkeypatch):
    save_scenes("data", range(12))
    want, files = dataset("data"), set(own_cache.rglob("*"))
    monkeypatch.setattr("os.access", lambda *arguments: False)
    assert dataset("data", shape=(4, 4, 1)).shape == (4, 4, 1)
    monkeypatch.delattr("cnnjax.data.pictures.decode")
    assert dataset("data").fingerprint == want.fingerprint
    assert set(own_cache.rglob("*")) == files
