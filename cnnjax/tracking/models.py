"""Find a model by checkpoint file, run id or `best`. A file needs no MLflow."""

import contextlib
import os
import re
import time
from pathlib import Path

from cnnjax.errors import CnnjaxError
from cnnjax.inference.model import Model
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import WEIGHTS
from cnnjax.tracking.shortcuts import CLOCK_TICK, Shortcuts

Reference = str | os.PathLike[str]


def is_file(reference: Reference) -> bool:
    name = os.fspath(reference)
    return name != "best" and (Path(name).exists() or not re.fullmatch(r"\w+", name))


def load_model(reference: Reference, uri: str | None, experiment: str | None) -> Model:
    if is_file(reference):
        exported = (
            Path(reference).glob(f"*/{WEIGHTS}") if Path(reference, "MLmodel").exists() else ()
        )
        if not (path := next(iter(exported), Path(reference))).is_file():
            raise CnnjaxError(f"there is no checkpoint file {os.fspath(reference)}")
        return Model.read(path)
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
