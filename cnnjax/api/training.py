"""Train one network or a sweep."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cnnjax.api.settings import chosen, data_setting
from cnnjax.config.grids import MOST_TRIALS, experiment_grid, points
from cnnjax.config.presets import full_key
from cnnjax.errors import CnnjaxError
from cnnjax.inference.model import Model
from cnnjax.network import Network
from cnnjax.sweep.requests import Request
from cnnjax.sweep.runner import Sweep
from cnnjax.sweep.trials import Trial, describe_faults
from cnnjax.tracking.latest import recording_refusal
from cnnjax.tracking.models import load_model
from cnnjax.tracking.records import Outcome, Result, label, ranked_then_rest


@dataclass(frozen=True)
class Run(Result):
    """A trial's result and, once it has finished, its model."""

    fetch: Callable[[], Model] | None = field(default=None, repr=False, compare=False)

    @functools.cached_property
    def model(self) -> Model:
        if self.fetch is None or self.outcome is not Outcome.FINISHED:
            raise CnnjaxError(f"{self.name} has no model: {self.reason}")
        return self.fetch()


def _named(key: str, values: Iterable[Any]) -> list[tuple[str, Any]]:
    """Each value of a swept key, after the name that runs and reports call it by."""
    if isinstance(values, Mapping) and values:
        return [(str(name), value) for name, value in values.items()]
    listed = itertools.islice(values if isinstance(values, Iterable) else (), MOST_TRIALS + 1)
    named = [
        (f"network{number}" if isinstance(value, Network) else label(value), value)
        for number, value in enumerate(listed, 1)
    ]
    if isinstance(values, str) or not named:
        raise CnnjaxError(f"the grid needs a list of values for '{key}'")
    return named


def _requests(
    grid: Mapping[str, Iterable[Any]], source: Any, settings: Mapping[str, Any]
) -> list[Request]:
    """As in the shell, a setting or the grid's own values replace what an experiment sweeps."""
    fixed = {} if source is None else {"data": source}
    fixed |= {full_key(key): value for key, value in settings.items()}
    swept = {k: v for k, v in experiment_grid(fixed.get("experiment")).items() if k not in fixed}
    axes = swept | {full_key(key): values for key, values in grid.items()}
    return [
        Request(
            chosen(fixed | {key: value for key, _, value in point}),
            {key: name for key, name, _ in point},
        )
        for point in points([(key, *pair) for pair in _named(key, axes[key])] for key in axes)
    ]


def checked_sweep(
    grid: Mapping[str, Iterable[Any]], data: Any, settings: Mapping[str, Any], single: bool = False
) -> Sweep:
    """A sweep that is ready to run, with at least one possible trial."""
    tracked = settings.get("tracking.enabled", settings.get("enabled", True))
    with recording_refusal(Path.cwd(), create=False) if tracked else contextlib.nullcontext():
        source, arrays = (None, None) if data is None else data_setting(data)
        requests = _requests(grid, source, settings)
        if single and requests[1:]:
            keys = " and ".join(requests[0].settings)
            raise CnnjaxError(f"this experiment sweeps {keys}: give each a value, or use run_sweep")
        sweep = Sweep(requests, Path.cwd(), arrays=arrays)
        if not sweep.trials:
            raise CnnjaxError(describe_faults(sweep.results()))
    return sweep


def run_of(sweep: Sweep, request: Request) -> Run:
    """Once the sweep is over."""
    trial, result = sweep.checker.check(request), sweep.result(request)
    if sweep.tracked:
        fetch = functools.partial(load_model, str(result.run_id), sweep.location.uri, None)
    else:
        key = trial.key if isinstance(trial, Trial) else ""
        fetch = functools.partial(sweep.journal.models.__getitem__, key)
    return Run(**vars(result), fetch=fetch)


def _train(sweep: Sweep) -> list[Run]:
    sweep.run()
    runs = [run_of(sweep, request) for request in sweep.requests]
    best = sweep.conclusion and sweep.conclusion.best
    return sorted(ranked_then_rest(runs), key=lambda run: run.settings != best)


def run_sweep(grid: Mapping[str, Iterable[Any]], data: Any = None, **settings: Any) -> list[Run]:
    """Train every combination of the values in `grid`.

    The first run is `best`, the recommended design's best. The other finished ones follow by score.

    A mapping in place of a list names its values. `data` is a source's name, `(images, labels)`,
    or such pairs by split. `model` is a preset's name, a YAML file or a Network. Any other key of
    the shell works dotted or by its last part, and so does `experiment`.
    """
    return _train(checked_sweep(grid, data, settings))


def train(data: Any = None, **settings: Any) -> Run:
    """Train one network, as a sweep of one. See `run_sweep` for the arguments."""
    (run,) = _train(checked_sweep({}, data, settings, single=True))
    if run.outcome.is_fault:
        raise CnnjaxError(run.reason)
    return run
