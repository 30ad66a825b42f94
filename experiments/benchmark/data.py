"""Loading, streaming and prediction."""

import json
import multiprocessing
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
from PIL import Image

from experiments.benchmark.timing import Work, cnnjax, compare, jax_side, run_python, torch_side

THIS = ["-m", "experiments.benchmark.data"]


def _read(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path).convert("RGB"))


def pillow_loop(work: Work) -> float:
    started = time.perf_counter()
    with multiprocessing.get_context("fork").Pool() as pool:
        np.stack(pool.map(_read, sorted(Path(work["folder"]).rglob("*.jpg")), chunksize=512))
    return time.perf_counter() - started


def load_folder(work: Work) -> float:
    from cnnjax.config import DataConfig
    from cnnjax.data import load_collection

    started = time.perf_counter()
    load_collection(DataConfig(source="folder", path=str(work["folder"])), None)
    return time.perf_counter() - started


def train_own_memory(work: Work) -> tuple[float, float]:
    """The seconds to load and train an epoch, and the peak of memory that no file backs."""
    import threading

    import psutil

    import cnnjax as cj

    peak, done, started = 0, threading.Event(), time.perf_counter()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.02):
            info = psutil.Process().memory_info()
            peak = max(peak, info.rss - info.shared)

    threading.Thread(target=watch).start()
    cj.train("npz", path=work["path"], epochs=1, batch_size=128, enabled=False)
    done.set()
    return time.perf_counter() - started, peak


def loading(options: Namespace) -> None:
    work = {"folder": str(options.images)}
    with tempfile.TemporaryDirectory() as warm:
        run_python([*THIS, "load_folder"], work, Path(warm))
        sides = {
            "cold": lambda: run_python([*THIS, "load_folder"], work).value,
            "a Pillow loop on every core": lambda: run_python([*THIS, "pillow_loop"], work).value,
            "warm": lambda: run_python([*THIS, "load_folder"], work, Path(warm)).value,
        }
        compare("loading the folder", sides, options.rounds)


def streaming(options: Namespace) -> None:
    from experiments.benchmark.workloads import DIGITS, workload

    work = workload(DIGITS, 128, {}) | {"steps": 469}
    sides = {
        "streamed": lambda: jax_side("cnnjax_steps", work | {"settings": {"resident_mb": 0}}).value,
        "resident": lambda: jax_side("cnnjax_steps", work).value,
    }
    compare("step of one_conv", sides, options.rounds)
    with tempfile.TemporaryDirectory() as folder:
        for count in 60_000, 600_000, 1_200_000:
            images = np.random.default_rng(0).integers(0, 256, (count, 28, 28), np.uint8)
            np.savez(path := f"{folder}/data.npz", x_train=images, y_train=np.arange(count) % 10)
            seconds, peak = run_python([*THIS, "train_own_memory"], {"path": path}).value
            print(f"{count:,} images, loaded and one epoch: {seconds:.1f} s, {peak / 1e9:.2f} GB")


def predict(options: Namespace) -> None:
    from experiments.benchmark.workloads import CIFAR, workload

    test = str(options.images / "test")
    work = workload(CIFAR, 256, {"model": "two_conv"}) | {"folder": test}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cnnjax(
            "train",
            "data=folder",
            f"data.path={test}",
            "model=two_conv",
            "train.epochs=1",
            folder=folder,
        )
        checkpoint = str(next(folder.rglob("artifacts/model.safetensors")))
        store = f"tracking.uri={folder}/mlflow.db"
        sides = {
            "from a checkpoint": lambda: cnnjax("predict", checkpoint, test).seconds,
            "PyTorch": lambda: torch_side("predict", work).seconds,
            "from `best`": lambda: cnnjax("predict", "best", test, store).seconds,
        }
        compare("predict on the test folder", sides, options.rounds)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](json.load(sys.stdin))))
