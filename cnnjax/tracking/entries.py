"""A run as its store lists it, and what a sweep asks to have written there."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from cnnjax.tracking.records import ARTIFACTS, FRESH, HOME, OUTCOME, OWNER, STATUS, Outcome, Result


@dataclass(frozen=True)
class Entry:
    run_id: str
    experiment_id: str
    name: str
    status: str
    artifacts: str
    tags: dict[str, str]
    metrics: dict[str, float]

    @property
    def is_settled(self) -> bool:
        outcome = Outcome(self.tags.get(OUTCOME, Outcome.RUNNING))
        return outcome.settled and self.status == STATUS[outcome]

    @property
    def home(self) -> str | None:
        """A run of 0.3.0 has no such tag, but its files' address says the same."""
        parts = (folder_of(self.artifacts) or Path()).parts
        implied = str(Path(*parts[:-3])) if parts[-3:-2] == (ARTIFACTS,) else None
        return self.tags.get(HOME, implied)


def folder_of(address: str) -> Path | None:
    """None if MLflow's address for some files is not on this machine."""
    url = urlparse(address)
    if url.scheme == "file":
        return Path(url2pathname(url.path))
    return Path(address) if address and len(url.scheme) < 2 else None  # C: is no scheme


@dataclass(frozen=True)
class Update:
    """Everything that a trial's run should hold. Applying one twice changes nothing."""

    key: str
    result: Result
    config: dict[str, Any]
    tags: dict[str, str]
    files: dict[str, bytes] = field(default_factory=dict)
    time: float = field(default_factory=time.time)
    """When it happened, which may be long before MLflow hears of it."""


@dataclass(frozen=True)
class SweepPlan:
    key: str
    name: str
    size: int
    """How many trials it starts with."""
    in_parts: bool = False
    """Its key does not fix its runs, since each part is checked only when its turn comes."""
    command: str = ""
    fresh: str = ""
    """A token of the `fresh=true` command, which takes up only runs that it began itself."""
    tags: dict[str, str] = field(default_factory=dict)
    """That its run is created with."""
    owner: str = ""
    time: float = field(default_factory=time.time)

    def owns(self, run: Entry) -> bool:
        return run.tags.get(OWNER, self.owner) == self.owner

    def accepts(self, run: Entry) -> bool:
        return not self.fresh or run.tags.get(FRESH) == self.fresh
