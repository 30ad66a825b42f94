"""cnnjax: ask how a convolutional network's design changes its result.

Names are imported on first use, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cnnjax.api import Run, evaluate, load, results, run_sweep, train, write_report
    from cnnjax.errors import CnnjaxError
    from cnnjax.gradcheck import check_gradients
    from cnnjax.layers import Activation, BatchNorm, Conv, Dense, Dropout, Layer, Local, Mode, Pool
    from cnnjax.losses import LOSSES
    from cnnjax.network import Network, apply, delta_vjp, init, update_statistics
    from cnnjax.summary import summarize
    from cnnjax.training.model import Ensemble, Model

_MODULES = ("errors", "layers", "network", "losses", "summary", "gradcheck", "api")

__all__ = [
    "LOSSES",
    "Activation",
    "BatchNorm",
    "CnnjaxError",
    "Conv",
    "Dense",
    "Dropout",
    "Ensemble",
    "Layer",
    "Local",
    "Mode",
    "Model",
    "Network",
    "Pool",
    "Run",
    "apply",
    "check_gradients",
    "delta_vjp",
    "evaluate",
    "init",
    "load",
    "results",
    "run_sweep",
    "summarize",
    "train",
    "update_statistics",
    "write_report",
]


def __getattr__(name: str) -> Any:
    for module in _MODULES if name in __all__ else ():
        names = vars(importlib.import_module(f"cnnjax.{module}"))
        if name in names:
            globals()[name] = names[name]
            return names[name]
    raise AttributeError(f"module 'cnnjax' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
