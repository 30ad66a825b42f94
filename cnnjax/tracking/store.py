"""A store, through MLflow's own client."""

import functools
import logging
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from cnnjax.errors import CnnjaxError
from cnnjax.files import WORK, write_atomically
from cnnjax.processes import quick_imports
from cnnjax.tracking import configure_mlflow
from cnnjax.tracking.catalog import Catalog
from cnnjax.tracking.database import follow_move, is_intact, local_file, present
from cnnjax.tracking.entries import Entry
from cnnjax.tracking.location import Location, redact
from cnnjax.tracking.records import BEST, BRIEF, NOTE, OWN_NOTE, Conclusion, name_of

configure_mlflow()

with quick_imports():
    from mlflow import MlflowClient
    from mlflow.entities import Run, RunTag
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

# It prints a traceback for each database error that it also raises.
logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)

LONGEST_VALUE = 5000
STORE_ERRORS = (MlflowException, SQLAlchemyError, OSError)


def store_error(location: Location, error: BaseException) -> CnnjaxError:
    cause = getattr(error.__cause__ or error, "orig", None) or error  # the database's own words
    reason = redact(str(cause).strip().partition("\n")[0])
    if any(sign in reason for sign in ("Max retries exceeded", "Connection aborted", "timed out")):
        reason = "it does not answer"
    return CnnjaxError(f"cannot use the MLflow store at {location}: {reason[:400]}")


def _create_database(location: Location, database: Path) -> None:
    """Under a lock and another name: two creators at once, or a kill midway, would ruin it."""
    scratch = location.folder / WORK
    scratch.mkdir(parents=True, exist_ok=True)
    with FileLock(scratch / "database.lock"):
        if location.is_new:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                MlflowClient(Location.of("new.db", Path(folder)).uri).search_experiments(
                    max_results=1
                )
                # A copy, since MLflow keeps the file open and Windows renames no open file.
                write_atomically(database, Path(folder, "new.db").read_bytes())


def _as_entry(run: Run) -> Entry:
    info, data = run.info, run.data
    fields = info.run_id, info.experiment_id, info.run_name, info.status, info.artifact_uri
    return Entry(*fields, data.tags, data.metrics)


class Store(Catalog):
    def __init__(self, location: Location) -> None:
        self.location = location
        self.first_seen = functools.cache(self._existing)  # for where a run's files are
        follow_move(location)
        try:
            with quick_imports():
                if location.database and location.is_new:
                    _create_database(location, location.database)
                self.client = MlflowClient(location.uri)
        except ImportError as error:  # the database's driver
            raise store_error(location, error) from None

    def __reduce__(self) -> tuple:
        """A result that came from the writer's process opens the store anew."""
        return Store, (self.location,)

    def search(self, experiments: list[str], condition: str) -> list[Entry]:
        """Newest first."""
        runs: list[Entry] = []
        token = None
        while True:
            page = self.client.search_runs(experiments, condition, page_token=token)
            runs += map(_as_entry, page)
            if not (token := page.token):
                return runs

    def experiments(self) -> dict[str, str]:
        return {own.name: own.experiment_id for own in self.client.search_experiments()}

    def find(
        self, experiments: list[str], tag: str, values: Collection[str] | None = None
    ) -> list[Entry]:
        tests = ["!= ''"] if values is None else [f"= '{value}'" for value in values]
        return [run for test in tests for run in self.search(experiments, f"tags.`{tag}` {test}")]

    def entry(self, run_id: str) -> Entry | None:
        try:
            return _as_entry(self.client.get_run(run_id))
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise
            return None

    def points(self, run_id: str, metric: str) -> list[tuple[int, float]]:
        return [(p.step, p.value) for p in self.client.get_metric_history(run_id, metric)]

    @contextmanager
    def artifact(self, run_id: str, name: str) -> Iterator[Path]:
        if local := local_file(self.location, self.first_seen(run_id), name):
            yield present(local, run_id)
            return
        with tempfile.TemporaryDirectory() as folder:
            yield Path(self.client.download_artifacts(run_id, name, folder))

    def holds(self, run_id: str, name: str) -> bool:
        if local := local_file(self.location, self.first_seen(run_id), name):
            return is_intact(local)
        return any(f.path == name and f.file_size != 0 for f in self.client.list_artifacts(run_id))

    def conclude(self, sweep_id: str, conclusion: Conclusion) -> None:
        """A description that the user wrote is kept."""
        for name, content in conclusion.files.items():
            self.attach(sweep_id, name, content)
        tags = {BEST: name_of(conclusion.best or {}), BRIEF: conclusion.brief}
        if self._existing(sweep_id).tags.get(NOTE, OWN_NOTE).startswith(OWN_NOTE):
            tags[NOTE] = conclusion.note
        cut = [RunTag(tag, value[:LONGEST_VALUE]) for tag, value in tags.items()]
        self.client.log_batch(sweep_id, tags=cut)

    def attach(self, run_id: str, name: str, content: bytes) -> None:
        if local := local_file(self.location, self.first_seen(run_id), name):
            # MLflow's client remembers where each run's files were, even after a move or a copy.
            write_atomically(local, content)
            return
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, Path(name).name)
            file.write_bytes(content)
            self.client.log_artifact(run_id, str(file), name.rpartition("/")[0] or None)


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
