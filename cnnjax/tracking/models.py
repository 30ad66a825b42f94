"""Find a model by file, run id, `best` or its name on the Hub. A file needs no MLflow."""

import os
import re
from pathlib import Path

from cnnjax.errors import CnnjaxError
from cnnjax.files import absolute
from cnnjax.inference.model import Model
from cnnjax.pretrained import hub
from cnnjax.pretrained.files import read_model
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


def load_model(
    reference: Reference, uri: str | None, experiment: str | None, root: Path | None = None
) -> Model:
    """`root` is where the command was typed."""
    place = absolute(os.fspath(reference), root)
    if isinstance(reference, str) and not place.exists() and (name := hub.hub_name(reference)):
        return read_model(hub.download(name))
    if is_file(reference) or (place.is_file() and reference != "best"):
        exported = place.glob(f"*/{WEIGHTS}") if (place / "MLmodel").exists() else ()
        if not (
            path := next(iter(exported), place / WEIGHTS if place.is_dir() else place)
        ).is_file():
            may_be_name = (
                re.fullmatch(r"[\w-]+/[\w.-]+", str(reference)) and not place.parent.exists()
            )
            hint = f"; for a model on Hugging Face, write {hub.PREFIX}OWNER/NAME"
            raise CnnjaxError(
                f"there is no checkpoint file {reference}{hint if may_be_name else ''}"
            )
        return read_model(path)

    def weights(store: Catalog) -> Model:
        with store.artifact(store.trained_run(os.fspath(reference), experiment), WEIGHTS) as path:
            return Model.read(path)

    return consult(Location.of(uri, root), weights)
