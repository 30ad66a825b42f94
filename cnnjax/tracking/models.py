"""Find a model by checkpoint file, run id or `best`. A file needs no MLflow."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

from cnnjax.errors import CnnjaxError
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import WEIGHTS
from cnnjax.tracking.shortcuts import CLOCK_TICK, Shortcuts
from cnnjax.training.model import Ensemble, Model

Reference = str | os.PathLike[str]


def is_file(reference: Reference) -> bool:
    name = os.fspath(reference)
    return name != "best" and (Path(name).is_file() or not name.isalnum())


def load_model(reference: Reference, uri: str | None, experiment: str | None) -> Model:
    if is_file(reference):
        if not Path(reference).is_file():
            raise CnnjaxError(f"there is no checkpoint file {os.fspath(reference)}")
        return Model.read(Path(reference))
    location, question = Location.of(uri), f"{os.fspath(reference)} in {experiment}"
    shortcuts = Shortcuts(location)
    if known := shortcuts.get(question):
        return Model.read(known)
    from cnnjax.tracking.store import reading

    with reading(location) as store:
        run_id = store.trained_run(os.fspath(reference), experiment)
        if local := store.local_artifact(run_id, WEIGHTS):
            shortcuts.remember(question, local)
        with store.artifact(run_id, WEIGHTS) as path:
            return Model.read(path)


def prepare_best(location: Location) -> None:
    """Look up `best` now, while MLflow is loaded, for the command that comes next."""
    if location.database:
        time.sleep(2 * CLOCK_TICK)
        with contextlib.suppress(CnnjaxError, OSError):
            load_model("best", location.uri, None)


def load_models(
    references: Sequence[Reference], uri: str | None, experiment: str | None
) -> Model | Ensemble:
    models = [load_model(reference, uri, experiment) for reference in references]
    return Ensemble(models) if models[1:] else models[0]
