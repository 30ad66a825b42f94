"""Time functions and whole processes, and alternate the sides of a comparison."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Work = dict[str, Any]
ROOT = Path(__file__).parents[2]
OUR_PYTHON = os.environ.get("CNNJAX_PYTHON", sys.executable)
"""cnnjax may be timed in another environment than PyTorch."""
# Stops glibc from returning PyTorch's buffers to the system after every step.
TORCH_MALLOC = {"MALLOC_MMAP_THRESHOLD_": "2000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


def seconds_per_call(function: Callable[[], object], calls: int = 5) -> float:
    """The median, after one call that compiles."""
    function()
    laps = []
    for _ in range(calls):
        started = time.perf_counter()
        function()
        laps.append(time.perf_counter() - started)
    return statistics.median(laps)


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_bytes: int
    output: str

    @property
    def value(self) -> Any:
        return json.loads(self.output.splitlines()[-1])


def run_python(
    arguments: Sequence[str],
    work: Work | None = None,
    folder: Path | None = None,
    python: str = sys.executable,
    **settings: str,
) -> Finished:
    """In `folder`, or else in an empty one. Caches go into the folder, so a new one is cold."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as output:
        where = folder or Path(scratch)
        caches = dict.fromkeys(("CNNJAX_CACHE", "TORCHINDUCTOR_CACHE_DIR"), str(where / "cache"))
        environment = os.environ | caches | {"PYTHONPATH": str(ROOT), "MLFLOW_TRACKING_URI": ""}
        Path(scratch, "work").write_text(json.dumps(work))
        started = time.perf_counter()
        with Path(scratch, "work").open() as given:
            process = subprocess.Popen(
                [python, *arguments],
                stdin=given,
                stdout=output,
                cwd=where,
                env=environment | settings,
            )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            sys.exit(f"failed: {' '.join(arguments)}")
        output.seek(0)
        return Finished(
            seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output.read()
        )


def cnnjax(*arguments: str, folder: Path | None = None) -> Finished:
    return run_python(["-m", "cnnjax", *arguments], folder=folder, python=OUR_PYTHON)


def torch_side(function: str, work: Work) -> Finished:
    return run_python(
        ["-m", "experiments.benchmark.torch_peer", function], work, None, **TORCH_MALLOC
    )


def jax_side(function: str, work: Work) -> Finished:
    return run_python(["-m", "experiments.benchmark.jax_sides", function], work, None, OUR_PYTHON)


def compare(title: str, sides: Mapping[str, Callable[[], float]], rounds: int) -> None:
    """Print each side's median, and the median of its ratios to the first side, round by round."""
    laps = [{name: side() for name, side in sides.items()} for _ in range(rounds)]
    first, cells = next(iter(sides)), []
    for name in sides:
        seconds = statistics.median(lap[name] for lap in laps)
        ratio = statistics.median(lap[name] / lap[first] for lap in laps)
        shown = f"{seconds:.2f} s" if seconds >= 0.3 else f"{1000 * seconds:.3g} ms"
        cells.append(f"{name} {shown}" + ("" if name == first else f" ({ratio:.2f}×)"))
    print(f"{title}: {' | '.join(cells)}", flush=True)
