"""Find a model by checkpoint file, run id or `best`. A file needs no MLflow."""

import os
from collections.abc import Sequence
from pathlib import Path

from cnnjax.errors import CnnjaxError
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import WEIGHTS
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
    from cnnjax.tracking.store import reading

    with reading(Location.of(uri)) as store:
        run_id = store.trained_run(os.fspath(reference), experiment)
        with store.artifact(run_id, WEIGHTS) as path:
            return Model.read(path)


def load_models(
    references: Sequence[Reference], uri: str | None, experiment: str | None
) -> Model | Ensemble:
    models = [load_model(reference, uri, experiment) for reference in references]
    return Ensemble(models) if models[1:] else models[0]
