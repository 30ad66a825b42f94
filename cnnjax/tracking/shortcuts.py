"""Two questions about a local store, answered without the second that importing MLflow takes."""

import contextlib
import json
import sqlite3
import time
from pathlib import Path

from cnnjax.files import digest
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import TRIAL_KEY

CLOCK_TICK = 0.02
"""Seconds; file systems stamp writes more finely than this."""


def maybe_stored(location: Location, keys: list[str]) -> list[str]:
    """These trials, less any that the store certainly has no run of."""
    if location.is_new:
        return []
    if location.database:
        address = f"{location.database.as_uri()}?mode=ro"
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(sqlite3.connect(address, uri=True)) as store,
        ):
            tagged = set(store.execute("SELECT value FROM tags WHERE key = ?", [TRIAL_KEY]))
            return [key for key in keys if (key,) in tagged]
    return keys


class Shortcuts:
    """Where a store keeps a run's weights, remembered for as long as the store is unchanged.

    Make this before asking the store, so that a change in between voids what is remembered.
    """

    def __init__(self, location: Location) -> None:
        self.file = location.folder / ".cnnjax" / "shortcuts.json"
        self.state = _state(location.database) if location.database else None
        self.known: dict[str, str] = {}
        with contextlib.suppress(OSError, ValueError):
            self.known = json.loads(self.file.read_bytes()).get(self.state, {})

    def get(self, question: str) -> Path | None:
        return Path(self.known[question]) if Path(self.known.get(question, "")).is_file() else None

    def remember(self, question: str, path: Path) -> None:
        self.known[question] = str(path)
        if self.state:
            with contextlib.suppress(OSError):
                self.file.write_text(json.dumps({self.state: self.known}))


def _state(database: Path) -> str | None:
    """None while the last write is so recent that another might get the same time stamp.

    Opening the file to read SQLite's own counter would drop this process's locks on it.
    """
    files = [file for file in (database, Path(f"{database}-wal")) if file.exists()]
    stamps = [(info.st_ino, info.st_size, info.st_mtime_ns) for info in map(Path.stat, files)]
    settled = stamps and time.time_ns() - max(stamp[2] for stamp in stamps) > CLOCK_TICK * 1e9
    return digest([str(database), stamps]) if settled else None
