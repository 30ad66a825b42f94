"""Find a model by checkpoint file, run id or `best`. A file needs no MLflow."""

import os
import re
from pathlib import Path

from cnnjax.errors import CnnjaxError
from cnnjax.inference.model import Model
from cnnjax.tracking.catalog import Catalog
from cnnjax.tracking.database import consult
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import WEIGHTS

Reference = str | os.PathLike[str]
RUN = re.compile(r"\w+|[\w.]+=.*(?<!\.safetensors)")
"""An id, or a trial's name such as "stride=2 pool=l2"."""


def is_file(reference: Reference) -> bool:
    name = os.fspath(reference)
    return name != "best" and (Path(name).exists() or not RUN.fullmatch(name))


def load_model(reference: Reference, uri: str | None, experiment: str | None) -> Model:
    if is_file(reference):
        exported = (
            Path(reference).glob(f"*/{WEIGHTS}") if Path(reference, "MLmodel").exists() else ()
        )
        if not (path := next(iter(exported), Path(reference))).is_file():
            raise CnnjaxError(f"there is no checkpoint file {os.fspath(reference)}")
        return Model.read(path)

    def weights(store: Catalog) -> Model:
        with store.artifact(store.trained_run(os.fspath(reference), experiment), WEIGHTS) as path:
            return Model.read(path)

    return consult(Location.of(uri), weights)
