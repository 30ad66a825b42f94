"""cnnjax's side of each measurement, in a process of its own."""

import dataclasses
import json
import sys
import time
from typing import Any

import jax
import numpy as np
import psutil

import cnnjax as cj
from cnnjax.config.presets import choices
from cnnjax.execution import runtime
from cnnjax.lowerings import gpu, stacked
from cnnjax.lowerings.lower import TABLES
from cnnjax.platforms import GPU, PLATFORMS
from experiments.benchmark.jax_sides import cnnjax_steps
from experiments.benchmark.timing import Work
from experiments.gpu import checks
from experiments.gpu.trials import made_up

UNTRACKED = {"tracking.enabled": False}


def act_as_gpu(work: Work) -> None:
    """With the work's own choices. A rehearsal runs the GPU's programs on one CPU device."""
    runtime.prepare(cpu_devices=1)
    backend = jax.default_backend()
    if backend != "gpu" and not work["rehearsal"]:
        raise RuntimeError("JAX finds no GPU")
    changes = work.get("options", {})
    options = {k: v for k, v in {**GPU.compiler_options, **changes}.items() if v is not None}
    if unknown := (options.keys() & changes.keys()) - runtime.accepted(options).keys():
        raise RuntimeError(f"this XLA refuses {', '.join(unknown)}")
    PLATFORMS[backend] = dataclasses.replace(GPU, compiler_options=options)
    if not work.get("tiles", True):
        TABLES["gpu"] = tuple(rule for rule in gpu.TABLE if rule is not gpu.TILES)
    stacked.MOST_PATCH_VALUES = work.get("patch_values", stacked.MOST_PATCH_VALUES)


def machine(work: Work) -> str:
    cores = f"{runtime.cpu_count()} cores, Python {sys.version.split()[0]}"
    return f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, {cores}"


def _to_the_end(runs: list[cj.Run], epochs: int) -> None:
    """A trial that stopped early would flatter the time."""
    for run in runs:
        if len(run.history) != epochs:
            raise RuntimeError(f"{run.name}: {run.reason}")


def sweep(work: Work) -> None:
    arrays = np.load(work["npz"])
    data = {part: (arrays[f"x_{part}"], arrays[f"y_{part}"]) for part in ("train", "val", "test")}
    _to_the_end(cj.run_sweep(work["grid"], data, **work["settings"] | UNTRACKED), work["epochs"])


def cifar10_fast(work: Work) -> str:
    # Spelled out, since reading an experiment's grid takes Hydra.
    settings = choices({"experiment": "cifar10_fast"}) | UNTRACKED | work["settings"]
    del settings["data"]
    images, labels = made_up((32, 32, 3), work["images"] * 6 // 5)
    train, test = slice(work["images"]), slice(work["images"], None)
    data = {"train": (images[train], labels[train]), "test": (images[test], labels[test])}
    first = cj.train(data, seed=0, **settings)
    first_over = time.time()
    second = cj.train(data, seed=1, **settings)
    again, steps = time.time() - first_over, sum(epoch["seconds"] for epoch in second.history)
    _to_the_end([first, second], settings["train.epochs"])
    cold = first_over - psutil.Process().create_time()
    return f"a first result in {cold:.1f} s; another run in {again:.2f} s, {steps:.2f} s on steps"


SIDES: dict[str, Any] = {
    own.__name__: own
    for own in (
        *(machine, cnnjax_steps, sweep, cifar10_fast),
        *(checks.options, checks.lowering, checks.fusion, checks.resume),
    )
}

if __name__ == "__main__":
    given = json.load(sys.stdin)
    if not given.get("on_cores"):
        act_as_gpu(given)
    print(json.dumps(SIDES[sys.argv[1]](given)))
