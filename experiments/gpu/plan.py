"""What to check and time on a GPU, most important first."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cnnjax.config import validate
from cnnjax.config.presets import compose
from cnnjax.platforms import GPU
from experiments.benchmark.timing import ROOT, TORCH_MALLOC, Work, run_python
from experiments.benchmark.workloads import CIFAR, DIGITS, GRID, workload
from experiments.gpu.record import Measurement
from experiments.gpu.trials import Settings, crossed, made_up

OURS, PEER = "experiments.gpu.sides", "experiments.benchmark.torch_peer"
BUFFER = "xla_gpu_enable_command_buffer"
LAX = {"settings": {"lowering": "lax"}}
CHOICES: dict[str, Work] = {
    "no tiles": {"tiles": False},
    "lax": LAX,
    "CONVOLUTION buffered": {"options": {BUFFER: f"{GPU.compiler_options[BUFFER]},CONVOLUTION"}},
    "no overlap": {"options": {"xla_gpu_command_buffer_scheduling_mode": None}},
    "not deterministic": {"options": {"xla_gpu_exclude_nondeterministic_ops": None}},
    "Triton products": {"options": {"xla_gpu_enable_triton_gemm": True}},
    "no autotuning": {"options": {"xla_gpu_autotune_level": 0}},
    "a loop over seeds": {"patch_values": 0},
    "patches for seeds": {"patch_values": 1 << 30},
}
TRIED = {
    "the grid": ["no tiles", "no overlap", "not deterministic"],
    "two_conv": ["CONVOLUTION buffered", "lax"],
    "vgg_small": ["CONVOLUTION buffered", "not deterministic", "lax"],
    "16 seeds of two_conv": ["a loop over seeds", "lax"],
    "one_conv": ["no tiles", "lax", "Triton products", "no autotuning"],
    "4 seeds of vgg_small": ["patches for seeds", "lax"],
}
TORCH_MACHINE = (
    "import json, torch; "
    "device = torch.cuda.get_device_name() if torch.cuda.is_available() else 'NO GPU'; "
    "print(json.dumps(f'{device}, PyTorch {torch.__version__}'))"
)


@dataclass(frozen=True)
class Plan:
    scratch: Path
    rehearsal: bool
    """Tiny sizes, on whatever device there is, and without torch.compile."""

    def _side(
        self, row: str, side: str, arguments: list[str], work: Work, **environment: str
    ) -> Measurement:
        """Its result is what the process prints or, for whole training, how long that takes."""
        # Packages that were carried to this machine may lie on PYTHONPATH.
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        paths = os.pathsep.join([str(ROOT), *map(os.path.abspath, inherited)])
        one_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        settings = {"PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": one_gpu} | environment

        def take() -> Any:
            finished = run_python(arguments, work | {"rehearsal": self.rehearsal}, None, **settings)
            return finished.seconds if "npz" in work else finished.value

        return Measurement(row, side, take)

    def _ours(self, row: str, side: str, function: str, work: Work) -> Measurement:
        return self._side(row, side, ["-m", OURS, function], work)

    def _peers(self, row: str, function: str, work: Work) -> Iterator[Measurement]:
        arguments = ["-m", PEER, function]
        yield self._side(row, "PyTorch", arguments, work, **TORCH_MALLOC)
        if not self.rehearsal:
            compiled = work | {"compile": True}
            yield self._side(row, "compiled PyTorch", arguments, compiled, **TORCH_MALLOC)

    def _steps(self, name: str) -> Work:
        count, _, model = name.rpartition(" seeds of ")
        models: list[Settings] = [{"model": model}] * int(count or 1)
        models = crossed(**GRID) if name == "the grid" else models
        work: Work = workload(CIFAR if model == "vgg_small" else DIGITS, 128, *models) | {
            "steps": 200
        }
        tiny = {"batch": 16, "steps": 2, "networks": work["networks"][:2]}
        return work | tiny if self.rehearsal else work

    def _sweep(self, grid: Work, settings: Settings, sizes: tuple[int, int, int]) -> Work:
        """Both sides read the same made-up digits, of the real data's size."""
        if self.rehearsal:
            grid, settings, sizes = {"pool": ["max"]}, settings | {"epochs": 1}, (128, 20, 20)
        images, labels = made_up(DIGITS, sum(sizes))
        parts = zip(("train", "val", "test"), np.cumsum(sizes), sizes, strict=True)
        arrays = {
            f"{letter}_{part}": array[end - size : end]
            for part, end, size in parts
            for letter, array in (("x", images), ("y", labels))
        }
        np.savez(file := self.scratch / f"digits{sum(sizes)}.npz", allow_pickle=False, **arrays)
        config = validate(compose(settings))
        return workload(DIGITS, config.train.batch_size, *crossed(**grid)) | {
            **config.optimizer.model_dump(include={"lr", "warmup"}),
            "optimizer": config.optimizer.name,
            "epochs": config.train.epochs,
            "npz": str(file),
            "grid": grid,
            "settings": settings,
        }

    def _step_row(self, name: str) -> Iterator[Measurement]:
        row, work = f"step of {name}", self._steps(name)
        yield self._ours(row, "cnnjax", "cnnjax_steps", work)
        yield from self._peers(row, "time_steps", work)

    def _choices(self, name: str) -> Iterator[Measurement]:
        row, work = f"step of {name}", self._steps(name)
        if "seeds" in name:
            yield self._ours(row, "cnnjax", "cnnjax_steps", work)
        for choice in TRIED[name]:
            yield self._ours(row, f"cnnjax, {choice}", "cnnjax_steps", work | CHOICES[choice])

    def _on_cores(self) -> Iterator[Measurement]:
        row, grid = "the README's sweep on the CPU", GRID | {"window": [3, 5]}
        work = self._sweep(grid, {}, (4050, 450, 500))
        work |= {"on_cores": True, "processes": min(os.cpu_count() or 1, len(work["networks"]))}
        yield self._side(row, "cnnjax", ["-m", OURS, "sweep"], work, JAX_PLATFORMS="cpu")
        hidden = TORCH_MALLOC | {"CUDA_VISIBLE_DEVICES": ""}
        yield self._side(row, "PyTorch", ["-m", PEER, "train_grid"], work, **hidden)

    def __iter__(self) -> Iterator[Measurement]:
        yield self._ours("machine", "JAX", "machine", {})
        yield self._side("machine", "PyTorch", ["-c", TORCH_MACHINE], {})
        checked: Work = {"networks": 1 if self.rehearsal else 99}
        yield self._ours("check", "lowering gpu", "lowering", checked | {"lowering": "gpu"})
        for check in "fusion", "resume", "options":
            yield self._ours("check", check, check, checked)
        for other in "lax", "cpu":  # nobody gets these on a GPU without asking
            work: Work = {"lowering": other, "networks": 1}
            yield self._ours("check", f"lowering {other}", "lowering", work)

        yield from self._step_row("the grid")
        sgd = {"optimizer": "sgd", "lr": 0.01, "schedule": "constant", "batch_size": 128}
        work = self._sweep(GRID, sgd | {"epochs": 10}, (54_000, 6_000, 10_000))
        yield self._ours("the grid, 10 epochs, cold", "cnnjax", "sweep", work)
        yield from self._peers("the grid, 10 epochs, cold", "train_grid", work)
        yield from self._choices("the grid")
        for name in "one_conv", "lenet5", "two_conv", "vgg_small":
            yield from self._step_row(name)
        tiny = {"images": 100, "settings": {"model": "mlp", "train.epochs": 1}}
        work = tiny if self.rehearsal else {"images": 50_000, "settings": {}}
        yield self._ours("cifar10_fast", "cnnjax", "cifar10_fast", work)
        yield from self._on_cores()
        for name in list(TRIED)[1:]:
            yield from self._choices(name)
