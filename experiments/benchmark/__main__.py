"""python -m experiments.benchmark [PART ...] [--mnist FOLDER] [--images FOLDER]"""

import argparse
import importlib.metadata
import os
import platform
from pathlib import Path

from experiments.benchmark import commands, data, photos, steps, training, workloads

PARTS = {
    "sweep": (training.sweep, None),
    "steps": (steps.steps, None),
    "shapes": (steps.shapes, None),
    "layers": (steps.layers, None),
    "adam": (steps.adam, None),
    "grid": (training.grid, "mnist"),
    "photo": (steps.photo, None),
    "compare": (training.comparing, None),
    "again": (training.again, None),
    "lock": (training.lock, None),
    "photos": (photos.photos, "table"),
    "finetune": (photos.finetune, "table"),
    "halving": (training.halving, "mnist"),
    "record": (training.record, "mnist"),
    "memory": (training.memory, None),
    "report": (training.report, None),
    "startup": (training.startup, None),
    "commands": (commands.commands, None),
    "loading": (data.loading, "images"),
    "streaming": (data.streaming, None),
    "predict": (data.predict, "images"),
}


def main() -> None:
    def folder(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description="A ratio is a side's time over the first side's.")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mnist", type=folder, help="MNIST's four gzipped IDX files")
    parser.add_argument("--images", type=folder, help="32×32 JPEGs in train/CLASS and test/CLASS")
    parser.add_argument("--table", type=folder, help="TrashNet, as a CSV of path, label and split")
    parser.add_argument("--photos", type=int, default=5000, help="how many `commands` makes up")
    parser.add_argument("--compile", action="store_true", help="also torch.compile on a CPU")
    parser.add_argument("--plain", action="store_true", help="also plain JAX, for the steps")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part: {', '.join(unknown)}")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", "torch"))
    print(f"{platform.machine()}, {os.cpu_count()} cores, GPU: {workloads.ON_GPU}, {versions}")
    for name in options.parts or PARTS:
        part, needs = PARTS[name]
        if needs and not getattr(options, needs):
            print(f"{name}: skipped, since it needs --{needs}")
        else:
            part(options)


main()
