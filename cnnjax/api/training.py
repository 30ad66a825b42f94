"""Train one network or a sweep."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cnnjax.api.settings import config_tree, data_setting
from cnnjax.config.presets import full_key
from cnnjax.errors import CnnjaxError
from cnnjax.inference.model import Model
from cnnjax.network import Network
from cnnjax.sweep.runner import Sweep
from cnnjax.sweep.trials import Request, Trial, describe_faults
from cnnjax.tracking.models import load_model
from cnnjax.tracking.records import Outcome, Result, label, ranked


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
    named = [
        (f"network{number}" if isinstance(value, Network) else label(value), value)
        for number, value in enumerate(values if isinstance(values, Iterable) else (), 1)
    ]
    if isinstance(values, str) or not named:
        raise CnnjaxError(f"the grid needs a list of values for '{key}'")
    return named


def run_sweep(
    grid: Mapping[str, Iterable[Any]], data: Any = "mnist5k", **settings: Any
) -> list[Run]:
    """Train every combination of the values in `grid`. Finished runs come first, best first.

    A mapping in place of a list names its values. `data` is a source's name, `(images, labels)`,
    or such pairs by split. `model` is a preset's name, a YAML file or a Network. Any other key of
    the shell works dotted or by its last part.
    """
    source, arrays = data_setting(data)
    choices = [[(full_key(key), *pair) for pair in _named(key, grid[key])] for key in grid]
    requests = [
        Request(
            config_tree({"data": source, **settings} | {key: value for key, _, value in point}),
            {key: name for key, name, _ in point},
        )
        for point in itertools.product(*choices)
    ]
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
