"""cnnjax: ask how a convolutional network's design changes its result.

Names are imported on first use, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cnnjax.processes import quick_imports

if TYPE_CHECKING:
    from cnnjax.api.compare import compare
    from cnnjax.api.models import evaluate, export, load
    from cnnjax.api.reports import results, write_report
    from cnnjax.api.settings import design
    from cnnjax.api.training import Run, run_sweep, train
    from cnnjax.errors import CnnjaxError
    from cnnjax.geometry import Window
    from cnnjax.gradcheck import check_gradients
    from cnnjax.inference.model import Ensemble, Model
    from cnnjax.layers import (
        Activation,
        BatchNorm,
        BlurPool,
        Conv,
        Dense,
        Dropout,
        GlobalPool,
        Layer,
        Local,
        Mode,
        Pool,
        Residual,
        Role,
    )
    from cnnjax.losses import LOSSES
    from cnnjax.network import Network, apply, delta_vjp, init, update_statistics
    from cnnjax.summary import summarize

_NAMES = {
    "api.compare": "compare",
    "api.models": "evaluate export load",
    "api.reports": "results write_report",
    "api.settings": "design",
    "api.training": "Run run_sweep train",
    "errors": "CnnjaxError",
    "geometry": "Window",
    "gradcheck": "check_gradients",
    "layers": "Activation BatchNorm BlurPool Conv Dense Dropout GlobalPool "
    "Layer Local Mode Pool Residual Role",
    "losses": "LOSSES",
    "network": "Network apply delta_vjp init update_statistics",
    "summary": "summarize",
    "inference.model": "Ensemble Model",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cnnjax' has no attribute '{name}'")
    with quick_imports():
        globals()[name] = getattr(importlib.import_module(f"cnnjax.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
