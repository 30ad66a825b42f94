"""Every command beside its Python counterpart, on sizes that no rule was tuned to."""

import functools
import json
import shutil
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from experiments.benchmark.timing import cnnjax, compare, run_python

SHAPE, CLASSES = (64, 48, 3), 100
PHOTOS = {"data": "folder", "data.path": "../photos", "train.epochs": 1}
DEEP = {"model": "vgg_small", "model.channels": [12, 24, 48], "model.convs": 4, "model.norm": True}
MANY_TRIALS: dict[str, list[Any]] = {"optimizer.lr": [1e-3, 2e-3, 4e-3], "seed": list(range(100))}
Job = tuple[list[str], str]
"""The shell's arguments, and the Python that does the same."""


def _overrides(settings: dict[str, Any]) -> list[str]:
    return [f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in settings.items()]


def _train(settings: dict[str, Any]) -> Job:
    return ["train", *_overrides(settings)], f"cj.train(**{settings})"


def _sweep(grid: dict[str, list[Any]], settings: dict[str, Any]) -> Job:
    swept = [f"{key}={','.join(map(str, values))}" for key, values in grid.items()]
    return ["train", "-m", *swept, *_overrides(settings)], f"cj.run_sweep({grid}, **{settings})"


FROM_NOTHING: dict[str, Job] = {
    "summary of alexnet": (
        ["summary", "model=alexnet"],
        "print(cj.summarize(cj.design('alexnet')))",
    ),
    "gradcheck of alexnet": (
        ["gradcheck", "model=alexnet"],
        "print(cj.check_gradients(cj.design('alexnet')))",
    ),
    "train": _train(PHOTOS),
    "train, batch 7": _train(PHOTOS | {"train.batch_size": 7}),
    "train, delta rules": _train(PHOTOS | {"train.gradients": "delta"}),
    "train, 12 convolutions": _train(PHOTOS | DEEP),
    "300 trials on mnist5k": _sweep(MANY_TRIALS, {"train.epochs": 1}),
}
AFTER_TRAINING: dict[str, Job] = {
    "train again": _train(PHOTOS | {"seed": 1}),
    "evaluate": (
        ["evaluate", "best"],
        "print(cj.evaluate('best'))",
    ),
    "predict": (["predict", "best", "../photos"], "cj.load('best').predict('../photos')"),
    "report": (["report"], "cj.write_report()"),
    "export": (["export", "best"], "cj.export('best')"),
}


def _write_photos(root: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 200, (CLASSES, *SHAPE), np.uint8)
    for number in range(count):
        folder = root / f"class {number % CLASSES}"
        folder.mkdir(parents=True, exist_ok=True)
        noise = rng.integers(0, 56, SHAPE, np.uint8)
        Image.fromarray(patterns[number % CLASSES] + noise).save(folder / f"{number}.jpg")


def commands(options: Namespace) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        here, trained = Path(scratch, "here"), Path(scratch, "trained")

        def seconds(arguments: list[str], start_from: Path | None) -> float:
            shutil.rmtree(here, ignore_errors=True)
            shutil.copytree(start_from, here) if start_from else here.mkdir()
            return run_python(arguments, folder=here).seconds

        def time_all(jobs: dict[str, Job], start_from: Path | None) -> None:
            for title, (words, code) in jobs.items():
                shell, python = ["-m", "cnnjax", *words], ["-c", f"import cnnjax as cj; {code}"]
                sides = {
                    "shell": functools.partial(seconds, shell, start_from),
                    "Python": functools.partial(seconds, python, start_from),
                }
                compare(title, sides, options.rounds)

        _write_photos(Path(scratch, "photos"), options.photos)
        time_all(FROM_NOTHING, None)
        shutil.rmtree(here)
        here.mkdir()
        cnnjax(*_train(PHOTOS)[0], folder=here)
        time_all(AFTER_TRAINING, here.rename(trained))
