"""Load, evaluate and export trained models."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from cnnjax.api.settings import data_setting, loader
from cnnjax.data.standard import DIGITS
from cnnjax.errors import CnnjaxError
from cnnjax.execution import runtime
from cnnjax.files import absolute
from cnnjax.inference import evaluation
from cnnjax.inference.model import Classifier, Ensemble, Model
from cnnjax.inference.scores import Evaluation, check_table_name
from cnnjax.tracking.database import consult
from cnnjax.tracking.location import Location
from cnnjax.tracking.models import Reference, is_file, load_model

if TYPE_CHECKING:
    from cnnjax.api.training import Run

Trained: TypeAlias = "Reference | Classifier | Run"
"""A checkpoint, an exported folder, a run id or "best"; or a model, or a `Run` that holds one."""


def load(
    run: Trained = "best", *more: Trained, uri: str | None = None, experiment: str | None = None
) -> Model | Ensemble:
    """A trained model. Several are averaged."""
    runtime.prepare()
    models: list[Model] = []
    for each in run, *more:
        if isinstance(each, str | os.PathLike):
            models.append(load_model(each, uri, experiment))
        else:
            models += each.members if isinstance(each, Classifier) else [each.model]
    return Ensemble(models) if models[1:] else models[0]


def evaluate(
    model: "Trained | Sequence[Trained]" = "best",
    data: Any = None,
    split: str | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    uri: str | None = None,
    experiment: str | None = None,
    **settings: Any,
) -> Evaluation:
    """Accuracy, overall and by class. `data` is as for `run_sweep`; a run id implies its own.

    `out` names a CSV file, which gets a row for each image.
    """
    if out is not None:
        check_table_name(out)
    first, *more = model if isinstance(model, Sequence) and not isinstance(model, str) else [model]
    loaded = load(first, *more, uri=uri, experiment=experiment)
    first = getattr(first, "run_id", None) or first  # a tracked Run knows its data too
    is_named = isinstance(first, str | os.PathLike)
    is_run = is_named and not is_file(str(first))
    if data is not None:
        source, arrays = data_setting(data)
    elif is_run:
        source, arrays = _data_of(str(first), uri, experiment), None
    elif is_named and loaded.classes == DIGITS.classes:
        source, arrays = "mnist5k", None
    else:
        raise CnnjaxError("name the data to score this model on, such as data=folder data.path=DIR")
    own_data = is_run and data is None and not settings
    table = settings.get("data.path") or settings.get("path")
    table = table or (source.get("path") if isinstance(source, dict) else None)
    if out is not None and table and absolute(str(table)) == absolute(os.fspath(out)):
        raise CnnjaxError(f"{out} holds the labels, so write the scores to another file")
    result = evaluation.evaluate(loaded, loader(source, arrays, settings), split, own_data)
    if out is not None:
        result.save(out)
    name = source["source"] if isinstance(source, dict) else source
    return dataclasses.replace(result, source=str(name))


def _data_of(run: str, uri: str | None, experiment: str | None) -> dict[str, Any]:
    location = Location.of(uri)
    data = consult(location, lambda store: store.config(store.trained_run(run, experiment)))["data"]
    if data["source"] == "arrays":
        raise CnnjaxError("this run was trained on arrays in Python, so give the data again")
    return data


def export(
    model: Trained = "best",
    out: str | os.PathLike[str] = "model",
    *,
    uri: str | None = None,
    experiment: str | None = None,
) -> Model:
    """Write a folder for `mlflow models serve`, a .onnx file, or a .safetensors checkpoint."""
    from cnnjax.tracking.export import export_model

    loaded = load(model, uri=uri, experiment=experiment)
    if isinstance(loaded, Ensemble):
        raise CnnjaxError("export takes one model, not an ensemble")
    export_model(loaded, Path(out))
    return loaded
