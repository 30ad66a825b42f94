"""Training, sweeping, loading and reporting from Python, with the shell's settings."""

import functools
import itertools
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cnnjax.config import compose, full_key, validate
from cnnjax.data import load_collection
from cnnjax.errors import CnnjaxError
from cnnjax.network import Network
from cnnjax.sweep.runner import Sweep
from cnnjax.sweep.trials import Request, Trial, describe_faults
from cnnjax.tracking.location import Location
from cnnjax.tracking.models import Reference, load_model, load_models
from cnnjax.tracking.records import Outcome, Result, ranked
from cnnjax.training import evaluation, runtime
from cnnjax.training.model import Ensemble, Model

if TYPE_CHECKING:
    import pandas as pd

    from cnnjax.report.page import Report


@dataclass(frozen=True)
class Run(Result):
    """A trial's result and, once it has finished, its model."""

    fetch: Callable[[], Model] | None = field(default=None, repr=False, compare=False)

    @functools.cached_property
    def model(self) -> Model:
        if self.fetch is None or self.outcome is not Outcome.FINISHED:
            raise CnnjaxError(f"{self.name} has no model: {self.reason}")
        return self.fetch()


def _preset(value: Any) -> Any:
    if isinstance(value, Network):
        return {"input": list(value.input_shape), "stack": value.describe()["layers"]}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _config(settings: Mapping[str, Any]) -> dict[str, Any]:
    tree = compose({key: _preset(value) for key, value in settings.items()})
    # Through JSON, tuples and NumPy's numbers become what the shell would have given.
    return json.loads(json.dumps(tree, default=lambda value: value.tolist()))


def _source(data: Any) -> tuple[Any, Any]:
    """The `data` setting, and the arrays if that is what was given."""
    return (data, None) if isinstance(data, str) else ({"source": "arrays"}, data)


def run_sweep(
    grid: Mapping[str, Iterable[Any]], data: Any = "mnist5k", **settings: Any
) -> list[Run]:
    """Train every combination of the values in `grid`. Finished runs come first, best first.

    `data` is a source's name, `(images, labels)`, or such pairs by split. `model` is a preset's
    name, a YAML file or a Network. Any other key of the shell works dotted or by its last part.
    """
    source, arrays = _source(data)
    for key, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise CnnjaxError(f"the grid needs a list of values for '{key}'")
    choices = [
        [(full_key(key), *pair) for pair in enumerate(values, 1)] for key, values in grid.items()
    ]
    requests = [
        Request(
            _config({"data": source, **settings, **{key: value for key, _, value in point}}),
            {key: f"network{n}" if isinstance(v, Network) else str(v) for key, n, v in point},
        )
        for point in itertools.product(*choices)
    ]
    if not requests:
        raise CnnjaxError("the grid has a key with no values")
    sweep = Sweep(requests, Path.cwd(), arrays=arrays)
    if not sweep.trials:
        raise CnnjaxError(describe_faults(sweep.results()))
    with sweep:
        pass
    runs = []
    for trial, result in zip(sweep.checked, sweep.results(), strict=True):
        if sweep.tracked:
            fetch = functools.partial(load_model, str(result.run_id), sweep.location.uri, None)
        else:
            key = trial.key if isinstance(trial, Trial) else ""
            fetch = functools.partial(sweep.journal.models.__getitem__, key)
        runs.append(Run(**vars(result), fetch=fetch))
    return ranked(runs) + [run for run in runs if run.outcome is not Outcome.FINISHED]


def train(data: Any = "mnist5k", **settings: Any) -> Run:
    """Train one network, as a sweep of one. See `run_sweep` for the arguments."""
    (run,) = run_sweep({}, data, **settings)
    if run.outcome.is_fault:
        raise CnnjaxError(run.reason)
    return run


def load(
    run: Reference = "best", *more: Reference, uri: str | None = None, experiment: str | None = None
) -> Model | Ensemble:
    """A model from a checkpoint file, a run id or "best". Several are averaged."""
    runtime.prepare()
    return load_models([run, *more], uri, experiment)


def evaluate(
    model: Model | Ensemble, data: Any, split: str | None = None, **settings: Any
) -> evaluation.Evaluation:
    """Accuracy, overall and by class, on data given as for `run_sweep`."""
    source, arrays = _source(data)
    config = validate(_config({"data": source, **settings})).data
    return evaluation.evaluate(model, lambda shape: load_collection(config, shape, arrays), split)


def results(
    sweep: str | None = None, *, uri: str | None = None, experiment: str | None = None
) -> "pd.DataFrame":
    """A row for each trial of the latest sweep, or of one named by its name or run id."""
    from cnnjax.report.tables import trial_frame
    from cnnjax.tracking.store import reading

    with reading(Location.of(uri)) as store:
        return trial_frame(store.trials(store.sweep(sweep, experiment)))


def write_report(
    out: str | os.PathLike[str] = "report.html",
    sweep: str | None = None,
    *,
    run: str | None = None,
    image: str | Path | int | None = None,
    filter: str | None = None,
    data: Any = None,
    uri: str | None = None,
    experiment: str | None = None,
) -> "Report":
    """Write a sweep's page and CSV or, given `run`, that run's pictures alone.

    `data` is the arrays that the run was trained on, if it was; some pictures need them.
    """
    from cnnjax.report.page import report_run, report_sweep
    from cnnjax.report.portrait import Focus

    runtime.prepare()
    if run is not None:
        return report_run(Path(out), Location.of(uri), run, experiment, Focus(image, filter, data))
    return report_sweep(Path(out), Location.of(uri), sweep, experiment, Focus(image, filter, data))
