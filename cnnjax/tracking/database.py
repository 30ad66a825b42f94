"""The only code that knows MLflow's tables, for a store that is a SQLite file.

MLflow cannot be told that a store's files have moved, and importing it takes longer than all the
rest of `predict best`. Where the tables are not as expected here, MLflow's client answers instead.
"""

import contextlib
import os
import shutil
import sqlite3
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar

from cnnjax.errors import CnnjaxError
from cnnjax.tracking import records
from cnnjax.tracking.catalog import Catalog
from cnnjax.tracking.entries import Entry, folder_of
from cnnjax.tracking.location import Location

T = TypeVar("T")
BUSY_SECONDS = 20
RUNS = "SELECT run_uuid, experiment_id, name, status, artifact_uri FROM runs"


def _connect(location: Location) -> contextlib.closing[sqlite3.Connection]:
    address = f"{Path(location.database or '').as_uri()}?mode=rw"  # it never creates a file
    return contextlib.closing(sqlite3.connect(address, BUSY_SECONDS, uri=True))


def follow_move(location: Location) -> None:
    """Point a moved or copied store, whose paths are absolute, at the mlruns/ beside it."""
    if not location.database or location.is_new:
        return
    here = location.folder / records.ARTIFACTS
    # A store that cannot be written is still read from where it lies; see `local_file`.
    with contextlib.suppress(sqlite3.Error, OSError), _connect(location) as store, store:
        query = "SELECT experiment_id FROM experiment_tags WHERE key = ?"
        tagged = {row[0] for row in store.execute(query, [records.EXPERIMENT_KIND])}
        query = "SELECT experiment_id, artifact_location FROM experiments ORDER BY 1 DESC"
        homes = set()
        for experiment, address in store.execute(query).fetchall():
            old = folder_of(address or "")
            # cnnjax's experiments share mlruns/, and MLflow gives any other a folder in it.
            numbered = old and old.parts[-2:] == (records.ARTIFACTS, str(experiment))
            new = here / str(experiment) if numbered else here
            if not old or old == new or not (numbered or old.name == records.ARTIFACTS):
                continue
            runs = store.execute(f"{RUNS} WHERE experiment_id = ?", [experiment]).fetchall()
            runs = [run[0] for run in runs if folder_of(run[-1]) == old / run[0] / "artifacts"]
            # The user may have chosen a place elsewhere, for an experiment of their own.
            home, came_along = old.parents[bool(numbered)], any((new / r).is_dir() for r in runs)
            if came_along or (home in homes if numbered else experiment in tagged):
                homes.add(home)
                _repoint(store, experiment, runs, old, new, home)


def _repoint(
    store: sqlite3.Connection, experiment: int, runs: list[str], old: Path, new: Path, home: Path
) -> None:
    for run in runs:
        if os.access(old / run, os.R_OK) and not (new / run).exists():  # the database came alone
            partial = shutil.copytree(old / run, new / f"{run}.partial", dirs_exist_ok=True)
            Path(partial).replace(new / run)
    store.executemany(
        "UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?",
        [((new / run / "artifacts").as_uri(), run) for run in runs],
    )
    store.executemany(
        "INSERT OR IGNORE INTO tags (key, value, run_uuid) VALUES (?, ?, ?)",
        [(records.HOME, str(home), run) for run in runs],
    )
    update = "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?"
    store.execute(update, [new.as_uri(), experiment])


def local_file(location: Location, run: Entry, name: str) -> Path | None:
    """Where a run's file should be, if its store keeps files on this machine."""
    beside = location.folder / records.ARTIFACTS / run.run_id / "artifacts"
    folder = beside if location.database and beside.is_dir() else folder_of(run.artifacts)
    return folder and folder / name


def present(path: Path, run_id: str) -> Path:
    if not path.is_file():
        advice = "the command that trained it trains it again"
        raise CnnjaxError(f"run {run_id} has lost its file {path}; {advice}")
    return path


def is_intact(path: Path) -> bool:
    from cnnjax.inference import checkpoint

    with contextlib.suppress(OSError, CnnjaxError):
        if path.name == records.WEIGHTS:
            checkpoint.decode(path.read_bytes(), path)
        return path.is_file() and path.stat().st_size > 0
    return False


class Database(Catalog):
    def __init__(self, location: Location) -> None:
        self.location = location

    def _rows(self, query: str, *values: Any) -> list[tuple]:
        with _connect(self.location) as store:
            return store.execute(query, values).fetchall()

    def _entries(self, condition: str, *values: Any) -> list[Entry]:
        with _connect(self.location) as store:

            def pairs(table: str, run_id: str) -> dict[str, Any]:
                query = f"SELECT key, value FROM {table} WHERE run_uuid = ?"
                return dict(store.execute(query, [run_id]))

            store.execute("BEGIN")  # one state of the store, though others may be writing
            runs = store.execute(f"{RUNS} WHERE {condition} ORDER BY start_time DESC", values)
            return [
                Entry(run, str(own), *rest, pairs("tags", run), pairs("latest_metrics", run))  # type: ignore[call-arg]
                for run, own, *rest in runs.fetchall()
            ]

    def experiments(self) -> dict[str, str]:
        query = "SELECT name, experiment_id FROM experiments WHERE lifecycle_stage = 'active'"
        return {name: str(experiment) for name, experiment in self._rows(query)}

    def find(
        self, experiments: list[str], tag: str, values: Collection[str] | None = None
    ) -> list[Entry]:
        among = "" if values is None else f"AND value IN ({', '.join('?' * len(values))})"
        tagged = f"run_uuid IN (SELECT run_uuid FROM tags WHERE key = ? {among})"
        runs = self._entries(f"lifecycle_stage = 'active' AND {tagged}", tag, *values or ())
        return [run for run in runs if run.experiment_id in experiments]

    def entry(self, run_id: str) -> Entry | None:
        return next(iter(self._entries("run_uuid = ?", run_id)), None)

    def points(self, run_id: str, metric: str) -> list[tuple[int, float]]:
        query = "SELECT step, value FROM metrics WHERE run_uuid = ? AND key = ?"
        return self._rows(query, run_id, metric)

    def _file(self, run_id: str, name: str) -> Path:
        if path := local_file(self.location, self._existing(run_id), name):
            return path
        raise sqlite3.NotSupportedError("only MLflow reaches files that are kept elsewhere")

    @contextlib.contextmanager
    def artifact(self, run_id: str, name: str) -> Iterator[Path]:
        yield present(self._file(run_id, name), run_id)

    def holds(self, run_id: str, name: str) -> bool:
        return is_intact(self._file(run_id, name))

    def is_idle(self) -> bool:
        """Whether no run is open, nor was left so by a killed command."""
        return not self._rows(f"{RUNS} WHERE status = 'RUNNING' AND lifecycle_stage = 'active'")


def ask_database(location: Location, question: Callable[[Database], T]) -> T | None:
    """The answer, or None if only MLflow can give it."""
    if location.database and not location.is_new:
        with contextlib.suppress(sqlite3.Error):
            return question(Database(location))
    return None


def consult(location: Location, question: Callable[[Catalog], T]) -> T:
    """Ask an existing store, through MLflow only where that is needed."""
    follow_move(location)
    if (answer := ask_database(location, question)) is not None:
        return answer
    from cnnjax.tracking.store import reading

    with reading(location) as store:
        return question(store)
