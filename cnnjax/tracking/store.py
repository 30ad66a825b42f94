"""Open an MLflow store, and read sweeps, trials and their files from it."""

import dataclasses
import json
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

import yaml
from filelock import FileLock

from cnnjax.errors import CnnjaxError, unknown
from cnnjax.processes import quick_imports
from cnnjax.tracking import configure_mlflow, records
from cnnjax.tracking.location import Location, redact
from cnnjax.tracking.records import Outcome, Result, SweepRun

configure_mlflow()

with quick_imports():
    from mlflow import MlflowClient
    from mlflow.entities import Run
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

# It prints a traceback for each database error that it also raises.
logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)

STORE_ERRORS = (MlflowException, SQLAlchemyError, OSError)


def store_error(location: Location, error: BaseException) -> CnnjaxError:
    cause = getattr(error.__cause__ or error, "orig", None) or error  # the database's own words
    reason = redact(str(cause).strip().partition("\n")[0])
    if "Max retries exceeded" in reason or "Connection aborted" in reason:
        reason = "it does not answer"
    return CnnjaxError(f"cannot use the MLflow store at {location}: {reason[:400]}")


def _create_database(location: Location, database: Path) -> None:
    """Under a lock and another name: two creators at once, or a kill midway, would ruin it."""
    scratch = location.folder / ".cnnjax"
    scratch.mkdir(parents=True, exist_ok=True)
    with FileLock(scratch / "database.lock"):
        if location.is_new:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                new = Location.of("new.db", Path(folder))
                MlflowClient(new.uri).search_experiments(max_results=1)
                Path(folder, "new.db").replace(database)


class Store:
    def __init__(self, location: Location) -> None:
        self.location = location
        try:
            with quick_imports():
                if location.database and location.is_new:
                    _create_database(location, location.database)
                self.client = MlflowClient(location.uri)
        except ImportError as error:  # the database's driver
            raise store_error(location, error) from None

    def search(self, experiments: list[str], condition: str) -> list[Run]:
        """Newest first."""
        runs: list[Run] = []
        token = None
        while True:
            page = self.client.search_runs(experiments, condition, page_token=token)
            runs += page
            if not (token := page.token):
                return runs

    def history(
        self, run_id: str, curves: tuple[str, ...] = records.CURVES
    ) -> list[dict[str, float]]:
        epochs: dict[int, dict[str, float]] = {}
        for curve in curves:
            for point in self.client.get_metric_history(run_id, curve):
                epochs.setdefault(point.step, {})[curve] = point.value
        return [epochs[step] for step in sorted(epochs)]

    def sweeps(self, experiment: str | None = None) -> list[SweepRun]:
        """At least one; the one that was started last comes first."""
        experiments = {e.name: e.experiment_id for e in self.client.search_experiments()}
        if experiment is not None and experiment not in experiments:
            raise unknown("experiment", experiment, experiments)
        within = list(experiments.values()) if experiment is None else [experiments[experiment]]
        runs = self.search(within, f"tags.`{records.SWEEP_KEY}` != ''")
        if not runs:
            raise CnnjaxError(f"{self.location} holds no sweep yet; run `cnnjax train` first")
        runs.sort(key=lambda run: -float(run.data.tags[records.STARTED]))
        return [SweepRun(r.info.run_id, r.info.experiment_id, r.info.run_name) for r in runs]

    def sweep(self, name: str | None = None, experiment: str | None = None) -> SweepRun:
        """The sweep that was started last, or the last of those with this name or run id."""
        sweeps = self.sweeps(experiment)
        matching = [sweep for sweep in sweeps if name in (None, sweep.name, sweep.run_id)]
        if not matching and name == "best":
            raise CnnjaxError("`best` is a run, not a sweep; `report --run best` pictures it")
        if not matching:
            raise unknown("sweep", name, sorted({sweep.name for sweep in sweeps}))
        return matching[0]

    def members(self, sweep: SweepRun) -> list[Result]:
        """The trials of a sweep that have a run, without their history."""
        tag = records.MEMBER + sweep.run_id
        runs = self.search([sweep.experiment_id], f"tags.`{tag}` != ''")
        # A fresh run, or one on changed data, takes the place of an earlier one with its settings.
        runs.sort(key=lambda run: -float(run.data.tags.get(records.JOINED + sweep.run_id, 0)))
        newest = {run.data.tags[tag]: run for run in reversed(runs)}
        return [as_result(run, json.loads(settings)) for settings, run in newest.items()]

    def with_curve(self, result: Result) -> Result:
        """`result` with its validation accuracy at each epoch."""
        history = self.history(result.run_id, ("val_accuracy",)) if result.run_id else []
        return dataclasses.replace(result, history=history)

    def trials(self, sweep: SweepRun) -> list[Result]:
        """Every trial of a sweep, those that never got a run included."""
        results = self.members(sweep)
        planned = []
        if any(file.path == records.PLAN for file in self.client.list_artifacts(sweep.run_id)):
            with self.artifact(sweep.run_id, records.PLAN) as path:
                planned = json.loads(path.read_bytes())
        present = {records.name_of(result.settings) for result in results}
        order = {records.name_of(trial["settings"]): at for at, trial in enumerate(planned)}
        results += [
            Result(trial["name"], trial["settings"], Outcome(trial["outcome"]), trial["reason"])
            for trial in planned
            if records.name_of(trial["settings"]) not in present
        ]
        return sorted(results, key=lambda result: order.get(records.name_of(result.settings), 0))

    def trained_run(self, reference: str, experiment: str | None = None) -> str:
        """The id of the finished trial meant by `best`, a trial's run id, or a sweep's."""
        if reference != "best":
            try:
                run = self.client.get_run(reference)
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
                run = None
            if run is None:
                raise CnnjaxError(
                    f"'{reference}' is not a file, `best`, or a run in {self.location}"
                )
            if records.SWEEP_KEY not in run.data.tags:
                if run.data.tags.get(records.OUTCOME) != Outcome.FINISHED:
                    raise CnnjaxError(f"run {reference} is not a finished cnnjax trial")
                return reference
        sweep = self.sweep(None if reference == "best" else reference, experiment)
        if not (finished := records.ranked(self.members(sweep))):
            raise CnnjaxError(f"the sweep '{sweep.name}' has no finished trial")
        return str(finished[0].run_id)

    @contextmanager
    def artifact(self, run_id: str, name: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(self.client.download_artifacts(run_id, name, folder))

    def local_artifact(self, run_id: str, name: str) -> Path | None:
        address = urlparse(self.client.get_run(run_id).info.artifact_uri)
        return Path(url2pathname(address.path), name) if address.scheme == "file" else None

    def run_name(self, run_id: str) -> str:
        return self.client.get_run(run_id).info.run_name

    def config(self, run_id: str) -> dict[str, Any]:
        with self.artifact(run_id, records.CONFIG) as path:
            return yaml.safe_load(path.read_bytes())

    def attach(self, run_id: str, name: str, content: bytes) -> None:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, Path(name).name)
            file.write_bytes(content)
            self.client.log_artifact(run_id, str(file), name.rpartition("/")[0] or None)


def as_result(run: Run, settings: dict[str, str]) -> Result:
    tags = run.data.tags
    return Result(
        records.name_of(settings) or run.info.run_name,
        settings,
        Outcome(tags.get(records.OUTCOME, Outcome.RUNNING)),
        tags.get(records.REASON, ""),
        {key: value for key, value in run.data.metrics.items() if key not in records.CURVES},
        run_id=run.info.run_id,
    )


@contextmanager
def reading(location: Location) -> Iterator[Store]:
    """An existing store, whose faults become short errors."""
    if location.is_new:
        raise CnnjaxError(
            f"there is no MLflow store at {location.database}: "
            "run `cnnjax train` in this folder first, or give tracking.uri=URI"
        )
    try:
        yield Store(location)
    except (MlflowException, SQLAlchemyError) as error:
        raise store_error(location, error) from None
