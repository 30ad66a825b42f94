"""Small data, real processes and a real MLflow client for the tests."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import jax
import numpy as np
import psutil
import requests
import safetensors.numpy
from mlflow import MlflowClient

import cnnjax as cj

TINY = {"channels": [4], "hidden": [], "window": 3, "epochs": 2, "batch_size": 32}
TINY_OVERRIDES = ["data=npz", "data.path=bars.npz", "model.channels=[4]", "model.hidden=[]"]


def bars(count=240, size=10, seed=0):
    """Noisy images of three classes: a bar across, a bar down, or none."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    images = rng.integers(0, 140, (count, size, size), np.uint8)
    for image, label, place in zip(images, labels, rng.integers(1, size - 1, count), strict=True):
        if label < 2:
            (image if label == 0 else image.T)[place] += 100
    return images, labels


def save_bars(folder=".", **options):
    images, labels = bars(**options)
    np.savez(Path(folder, "bars.npz"), x_train=images, y_train=labels)


def train(data=None, **settings):
    """An untracked run of a tiny network."""
    return cj.train(bars() if data is None else data, **TINY | {"enabled": False} | settings)


def sweep(grid, data=None, **settings):
    """A tracked sweep of tiny networks, as its runs by name."""
    runs = cj.run_sweep(grid, bars() if data is None else data, **TINY | settings)
    return {run.name: run for run in runs}


def assert_close(got, want, tolerance=1e-5):
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=False)


def start(*arguments, env=None, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "cnnjax", *map(str, arguments)],
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def finish(process, status=0):
    try:
        output = process.communicate(timeout=200)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output


def cnnjax(*arguments, status=0, **options):
    """Run the command in a process of its own, and return all that it printed."""
    return finish(start(*arguments, **options), status)


class Runs:
    """What a store holds, read through MLflow alone."""

    def __init__(self, uri=None, folder="."):
        self.client = MlflowClient(uri or f"sqlite:///{Path(folder, 'mlflow.db').absolute()}")
        experiments = [experiment.experiment_id for experiment in self.client.search_experiments()]
        self.all = self.client.search_runs(experiments)
        self.trials = [run for run in self.all if "mlflow.parentRunId" in run.data.tags]
        self.sweeps = [run for run in self.all if run not in self.trials]
        self.named = {run.info.run_name: run for run in self.trials}

    def statuses(self):
        return sorted(run.info.status for run in self.trials)

    def curve(self, run, metric="val_loss"):
        points = self.client.get_metric_history(run.info.run_id, metric)
        return sorted((point.step, point.value) for point in points)

    def weights(self, run):
        path = self.client.download_artifacts(run.info.run_id, "model.safetensors")
        return safetensors.numpy.load_file(path)


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def answers(url):
    with suppress(requests.RequestException):
        return requests.get(url, timeout=2).ok
    return False


@contextmanager
def mlflow_process(*arguments, port, health="health"):
    """One of MLflow's own servers on loopback. It is killed outright when the block ends."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    where = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    server = psutil.Popen(
        [sys.executable, "-m", "mlflow", *arguments, *where],
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PATH": path},
        stdout=subprocess.DEVNULL,
    )
    try:
        wait_until(
            lambda: server.poll() is not None or answers(f"http://127.0.0.1:{port}/{health}")
        )
        assert server.poll() is None
        yield f"http://127.0.0.1:{port}"
    finally:
        for process in [*server.children(recursive=True), server]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.wait()


def tracking_server(port):
    store = ["--backend-store-uri", "sqlite:///server.db", "--artifacts-destination", "served"]
    return mlflow_process("server", *store, port=port)
