"""Whole training commands."""

import functools
import itertools
import os
import re
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cnnjax.cli import EXAMPLE
from cnnjax.config import validate
from cnnjax.config.presets import compose
from cnnjax.data import load_collection, split
from cnnjax.data.dataset import SPLITS
from experiments.benchmark.timing import cnnjax, compare, torch_side
from experiments.benchmark.workloads import DIGITS, GRID, ON_GPU, grid_workload, workload

GRID_OVERRIDES = [f"model.{key}={','.join(map(str, values))}" for key, values in GRID.items()]
SGD = ["optimizer=sgd", "optimizer.lr=0.01", "optimizer.schedule=constant", "train.batch_size=128"]


def _on_mnist(options: Namespace) -> list[str]:
    return ["data=mnist", f"data.path={options.mnist}"]


def grid(options: Namespace) -> None:
    epochs = 10 if ON_GPU else 3
    work = grid_workload() | {"mnist": str(options.mnist), "epochs": epochs, "lr": 0.01}
    command = ["train", "-m", *GRID_OVERRIDES, *SGD, *_on_mnist(options), f"train.epochs={epochs}"]

    def ours() -> float:
        finished = cnnjax(*command)
        print(f"  cnnjax peaked at {finished.peak_bytes / 1e9:.2f} GB")
        return finished.seconds

    def peer(**variant: Any) -> Callable[[], float]:
        return lambda: torch_side("train_grid", work | variant).seconds

    peers = {"PyTorch": peer(), "compiled": peer(compile=True)}
    peers = peers if ON_GPU else {"PyTorch": peer(processes=os.cpu_count())}
    compare(f"the grid, {epochs} epochs", {"cnnjax": ours} | peers, options.rounds)


def sweep(options: Namespace) -> None:
    """The README's first command. The peer reads the same split from a file that is ready."""
    designs = itertools.product([1, 2], [3, 5], ["max", "avg", "l2"])
    work = workload(DIGITS, 32, *(dict(zip(GRID, point, strict=True)) for point in designs))
    work |= {"optimizer": "adam", "lr": 0.003, "warmup": 0.15, "epochs": 10}
    config = validate(compose({})).data
    data = split(load_collection(config, None), config)
    arrays = {f"x_{name}": data.images[getattr(data, name)] for name in SPLITS}
    arrays |= {f"y_{name}": data.labels[getattr(data, name)] for name in SPLITS}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := f"{folder}/digits.npz", allow_pickle=False, **arrays)
        work |= {"npz": file, "processes": os.cpu_count()}
        sides = {
            "cnnjax": lambda: cnnjax(*EXAMPLE.split()[1:]).seconds,
            "PyTorch": lambda: torch_side("train_grid", work).seconds,
        }
        compare("the README's sweep", sides, options.rounds)


def comparing(options: Namespace) -> None:
    """`compare` beside the same trainings by hand: the repeats, then one on all the images."""
    designs = ["model.stride=2", "model.window=3,7", "model.pool=max,avg,l2", "optimizer.lr=0.003"]

    def by_hand() -> float:
        with tempfile.TemporaryDirectory() as scratch:
            train = functools.partial(cnnjax, "train", folder=Path(scratch))
            repeats = train("-m", *designs, "data.folds=3", "seed=0,1,2")
            last, again = (train("model.stride=2", "data.refit=true") for _ in range(2))
        return repeats.seconds + last.seconds - again.seconds  # as if it had started only once

    sides = {"by hand": by_hand, "compare": lambda: cnnjax("compare", *designs).seconds}
    compare("19 trainings", sides, options.rounds)


def again(options: Namespace) -> None:
    """What follows the README's sweep."""
    with tempfile.TemporaryDirectory() as scratch:
        run = functools.partial(cnnjax, folder=Path(scratch))
        run(*EXAMPLE.split()[1:])
        Image.new("L", (28, 28)).save(f"{scratch}/digit.png")
        sides = {
            "the sweep typed again": lambda: run(*EXAMPLE.split()[1:]).seconds,
            "predict best": lambda: run("predict", "best", "digit.png").seconds,
        }
        compare("after the sweep", sides, options.rounds)


def lock(options: Namespace) -> None:
    """The seconds for which the README's sweep holds Python's lock. More cores cannot cut them."""
    with tempfile.TemporaryDirectory() as scratch:
        samples, spy = Path(scratch, "samples"), str(Path(sys.executable).with_name("py-spy"))
        record = [spy, "record", "--gil", "--nonblocking", "-r", "100", "-f", "raw", "-o", samples]
        command = [*record, "--", sys.executable, "-m", "cnnjax", *EXAMPLE.split()[1:]]
        cold = os.environ | {"CNNJAX_CACHE": scratch}
        subprocess.run(list(map(str, command)), cwd=scratch, env=cold, capture_output=True)
        held = sum(int(line.rpartition(" ")[2]) for line in samples.read_text().splitlines())
    print(f"the README's sweep holds Python's lock for {held / 100:.1f} s")


def halving(options: Namespace) -> None:
    def sweep(*extra: str) -> float:
        finished = cnnjax("train", "-m", *GRID_OVERRIDES, *SGD, *_on_mnist(options), *extra)
        print(" ", re.findall(r"^ +1 +(stride.*?\d\.\d\d +\d+\.\d\d)", finished.output, re.M)[0])
        return finished.seconds

    halved = functools.partial(sweep, "halving.after=[1,3]", "halving.keep=0.3")
    compare("the grid, 10 epochs", {"with halving": halved, "in full": sweep}, options.rounds)


def record(options: Namespace) -> None:
    """`mnist_fast` against the recipe of tuomaso/train_mnist_fast, in time spent on steps."""
    recipe = {"channels": [24, 32], "hidden": [256], "model.layers.conv2.window": 3}
    work = workload(DIGITS, 256, recipe) | {
        "mnist": str(options.mnist),
        "lr": 0.01,
        "betas": [0.7, 0.9],
    }

    def ours() -> float:
        # Like the peer, without logging: MLflow would start up during so short a run.
        command = ["train", "experiment=mnist_fast", "seed=0", "tracking.enabled=false"]
        with tempfile.TemporaryDirectory() as folder:
            cnnjax(*command, *_on_mnist(options), folder=Path(folder))
            log = next(Path(folder).rglob("train.log")).read_text()
        return float(re.findall(r"'train_seconds': ([\d.]+)", log)[0])

    def peer() -> float:
        seconds, accuracy = torch_side("one_cycle_epoch", work).value
        print(f"  PyTorch reached {accuracy:.2%}")
        return seconds

    compare("training to 99%", {"cnnjax": ours, "PyTorch": peer}, options.rounds)


def memory(options: Namespace) -> None:
    for count in 20, 200:
        finished = cnnjax("train", "-m", f"model.hidden=range(10,{10 + count})", "train.epochs=1")
        peak = finished.peak_bytes / 1e9
        print(
            f"{count} different networks: {finished.seconds:.0f} s, peak {peak:.2f} GB", flush=True
        )


def report(options: Namespace) -> None:
    grid = ["optimizer.lr=0.001,0.002,0.003,0.004,0.005", "model.pool=max,avg", "seed=range(50)"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        cnnjax("train", "-m", *grid, "model.stride=2", "train.epochs=2", folder=folder)
        sides = {"cnnjax": lambda: cnnjax("report", folder=folder).seconds}
        compare("a report on 500 runs", sides, options.rounds)


def startup(options: Namespace) -> None:
    for command in "--help", "summary", "gradcheck", "train":
        side = functools.partial(lambda word: cnnjax(word).seconds, command)
        compare(f"cnnjax {command}", {"cold": side}, options.rounds)
