"""`train`: the Hydra app."""

import os
import sys
from pathlib import Path

import hydra
from omegaconf import DictConfig

from cnnjax.cli.command import Command
from cnnjax.cli.overrides import OVERRIDE, plain_errors, prepare
from cnnjax.files import CONF


@hydra.main(str(CONF), "config", version_base="1.3")
def app(config: DictConfig) -> float:
    """One job, for single runs and for other launchers than ours. It returns val accuracy."""
    from cnnjax.cli.launch import run_one_job

    return run_one_job(config)


def train(arguments: list[str]) -> None:
    sweeping = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    prepared = prepare(arguments, sweeping)
    # Hydra's parser takes overrides only in one block, so a flag may not stand among them.
    prepared.sort(key=lambda argument: argument not in ("-m", "--multirun"))
    overrides = [argument for argument in prepared if OVERRIDE.fullmatch(argument)]
    Command.publish(overrides)
    sys.argv = ["cnnjax train", *prepared]
    sys.path.append(str(Path.cwd()))  # for model.imports, wherever Hydra moves to
    os.environ["HYDRA_FULL_ERROR"] = "1"  # let errors through, to be shortened here
    with plain_errors():
        app()
