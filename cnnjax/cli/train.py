"""`train`: the Hydra app."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import hydra
from omegaconf import DictConfig

from cnnjax.cli.command import Command
from cnnjax.cli.overrides import OVERRIDE, plain_errors, prepare
from cnnjax.config import grids
from cnnjax.errors import CnnjaxError
from cnnjax.files import CONF, fresh_file
from cnnjax.tracking.latest import Unfinished, recording_refusal

if TYPE_CHECKING:
    from cnnjax.sweep.runner import Sweep

MULTIRUN = ("-m", "--multirun")
ONLY_SHOWING = {"-h", "--help", "--hydra-help", "-c", "--cfg", "-i", "--info", "--version"}


def one_job(config: DictConfig) -> float:
    """For single runs, and for other launchers than ours. It returns `train.metric`."""
    from cnnjax.cli.launch import run_one_job

    return run_one_job(config)


def train(arguments: list[str]) -> None:
    _run_app("train", arguments, one_job)


def multirun(name: str, arguments: list[str], takes_sweep: Callable[["Sweep"], None]) -> None:
    """A command with the flags and overrides of `train -m`, which runs the checked sweep itself."""

    def task(config: DictConfig) -> None:
        raise CnnjaxError(f"{name} plans its own trials, so it needs hydra/launcher=cnnjax")

    vars(task)["takes_sweep"] = takes_sweep  # our launcher looks for it
    _run_app(name, arguments, task, always_sweeps=True)


def _run_app(name: str, arguments: list[str], task: Callable, always_sweeps: bool = False) -> None:
    if ONLY_SHOWING & {argument.partition("=")[0] for argument in arguments}:
        with plain_errors():
            _show(name, prepare(arguments, always_sweeps or bool({*MULTIRUN} & {*arguments})), task)
        return
    root, words = Path.cwd(), ["-m", *arguments] if always_sweeps else arguments
    # Where there can be no earlier model to mistake for this one, a refusal leaves nothing.
    named = os.environ.get("MLFLOW_TRACKING_URI") or any("tracking" in word for word in words)
    with recording_refusal(root, bool(named) or (root / "mlflow.db").exists()), plain_errors():
        prepared = prepare(words, bool({*MULTIRUN, "hydra.mode=MULTIRUN"} & set(words)))
        overrides = [argument for argument in prepared if OVERRIDE.fullmatch(argument)]
        command = Command.publish(overrides, [name, *arguments])
        # Jobs that train one at a time cannot tell when their `fresh=true` command is over.
        fresh = fresh_file(root, command.identity)
        try:
            _hydra_main(name, prepared, task)
        except CnnjaxError as error:
            if not isinstance(error, Unfinished):
                fresh.unlink(missing_ok=True)
            raise
        fresh.unlink(missing_ok=True)


def _show(name: str, prepared: list[str], task: Callable) -> None:
    for override in grids.parse([word for word in prepared if OVERRIDE.fullmatch(word)]):
        if override.is_sweep_override():
            raise CnnjaxError(f"that flag shows one job, so give {override.key_or_group} one value")
    _hydra_main(name, [word for word in prepared if word not in MULTIRUN], task)


def _hydra_main(name: str, prepared: list[str], task: Callable) -> None:
    # Hydra's parser takes overrides only in one block, so a flag may not stand among them.
    sys.argv = [f"cnnjax {name}", *sorted(prepared, key=lambda word: word not in MULTIRUN)]
    sys.path.append(str(Path.cwd()))  # for model.imports, wherever Hydra moves to
    os.environ["HYDRA_FULL_ERROR"] = "1"  # let errors through, to be shortened here
    hydra.main(str(CONF), "config", version_base="1.3")(task)()
