"""A folder's record of its latest training commands, which is what `best` means there."""

import contextlib
import dataclasses
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from cnnjax.errors import CnnjaxError
from cnnjax.files import WORK, write_atomically
from cnnjax.tracking.location import Location, redact

RECORD = "latest.json"


class Unfinished(CnnjaxError):
    """The command stopped short, and the same command carries on."""


@dataclass(frozen=True)
class Attempt:
    store: str | None = None
    """None if the command never got as far as choosing one."""
    experiment: str | None = None
    sweep_key: str | None = None
    fault: str = ""
    """Why it has no sweep, such as "was refused"."""
    time: float = field(default_factory=time.time)


def _attempts(root: Path) -> list[Attempt]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return [Attempt(**entry) for entry in json.loads((root / WORK / RECORD).read_bytes())]
    return []


def record(root: Path, attempt: Attempt, create: bool = True) -> None:
    """Each experiment keeps its last sweep and its last fault."""

    def kind(one: Attempt) -> tuple:
        return one.store, one.experiment, one.sweep_key is None

    if create or (root / WORK).is_dir():
        with contextlib.suppress(OSError), FileLock(root / WORK / "latest.lock"):
            kept = [earlier for earlier in _attempts(root) if kind(earlier) != kind(attempt)]
            entries = [dataclasses.asdict(one) for one in (*kept, attempt)]
            write_atomically(root / WORK / RECORD, json.dumps(entries, indent=1).encode())


@contextlib.contextmanager
def recording_refusal(root: Path, create: bool = True) -> Iterator[None]:
    """Around a training command, so that `best` says why if it ends before its sweep begins."""
    started = time.time()
    try:
        yield
    except CnnjaxError as error:
        own = [attempt for attempt in _attempts(root) if attempt.time >= started] or [Attempt()]
        if not any(attempt.sweep_key for attempt in own):
            reason = redact(str(error)).partition("\n")[0][:300]
            record(root, dataclasses.replace(own[-1], fault=f"was refused ({reason})"), create)
        raise


def attempts_on(location: Location, experiment: str | None) -> list[Attempt]:
    """Those that a command which reads `location` may mean, the latest first."""
    return [
        attempt
        for attempt in reversed(_attempts(location.root))
        if experiment in (None, attempt.experiment)
        and (attempt.store in (None, location.portable_name) or not location.named)
    ]


def no_best(attempt: Attempt, location: Location) -> CnnjaxError:
    if attempt.fault:
        reason = f"{attempt.fault}. To use an earlier run, give its id"
    elif attempt.store != location.portable_name:
        reason = f"used another store: give tracking.uri={attempt.store}"
    else:
        reason = f"has no sweep in {location}: it was deleted, or has not been delivered yet"
    return CnnjaxError(f"there is no `best`, since this folder's latest training command {reason}")
