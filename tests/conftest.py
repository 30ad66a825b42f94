import copy
import functools
import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import pytest

from cnnjax.execution import runtime
from cnnjax.tracking import configure_mlflow
from cnnjax.tracking.location import Location

configure_mlflow()
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.pop("MLFLOW_EXPERIMENT_NAME", None)
os.environ["NO_GCE_CHECK"] = "true"
# A background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# One cache for the whole run, so that its processes share compiled programs.
_cache = tempfile.TemporaryDirectory(prefix="cnnjax-tests-")
if "PYTEST_XDIST_WORKER" not in os.environ:
    os.environ["CNNJAX_CACHE"] = _cache.name
runtime.prepare(cpu_devices=2)
jax.config.update("jax_default_matmul_precision", "highest")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    from cnnjax.tracking.store import Store

    return Store(Location.of(None, tmp_path_factory.mktemp("store"))).location.database


@pytest.fixture
def with_store(empty_store, in_empty_folder):
    """Saves the seconds that MLflow takes to make one."""
    shutil.copy(empty_store, "mlflow.db")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CNNJAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def shell(capfd, monkeypatch, request):
    """Runs a cnnjax command in this process, which saves the imports."""
    from cnnjax.cli import run
    from cnnjax.tracking.catalog import choices

    # A command changes these for good, as it may.
    for log in logging.getLogger("cnnjax"), choices, logging.root:
        request.addfinalizer(functools.partial(log.setLevel, log.level))
        for name in "handlers", "propagate":
            monkeypatch.setattr(log, name, copy.copy(getattr(log, name)))
    monkeypatch.setattr(logging, "shutdown", lambda *_: None)  # absl would close pytest's stderr
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", sys.argv)

    def call(*arguments):
        capfd.readouterr()
        status = run([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, status, *capfd.readouterr())

    return call


def real_data(variable):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to a folder of that data set's four IDX archives")
    return Path(os.environ[variable])


@pytest.fixture
def mnist_folder():
    return real_data("CNNJAX_MNIST")


@pytest.fixture
def fashion_folder():
    return real_data("CNNJAX_FASHION")
