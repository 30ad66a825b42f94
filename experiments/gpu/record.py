"""Take measurements one by one and write each down at once, whatever befalls the others."""

import contextlib
import json
import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

Entry = dict[str, Any]
BASELINE = "cnnjax"


@dataclass(frozen=True)
class Measurement:
    row: str
    side: str
    take: Callable[[], float | str]
    """Seconds, or words."""

    @property
    def name(self) -> str:
        return f"{self.row}: {self.side}"


def attempt(take: Callable[[], float | str], seconds: float) -> Entry:
    """In a process group of its own, so that whatever it starts ends with it."""
    with tempfile.TemporaryFile("w+") as errors, tempfile.TemporaryFile("w+") as result:

        def work() -> None:
            os.setpgid(0, 0)
            os.dup2(errors.fileno(), 2)
            with contextlib.suppress(SystemExit):  # a side that failed has said why
                print(json.dumps(take()), file=result, flush=True)

        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        try:
            child.join(seconds)
            late = child.is_alive()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(cast(int, child.pid), signal.SIGKILL)
            child.kill()
            child.join()
        result.seek(0)
        errors.seek(0)
        if printed := result.read():
            return {"result": json.loads(printed)}
        log = errors.read()[-4000:].strip()
    last = log.splitlines()[-1] if log else "no message"
    return {"fault": f"stopped after {seconds:.0f} s" if late else last, "log": log}


def _describe(entry: Entry, baseline: Any) -> str:
    if "fault" in entry:
        return f"FAILED: {entry['fault']}"
    if isinstance(result := entry["result"], str):
        return result
    shown = f"{result:.2f} s" if result >= 0.1 else f"{1e6 * result:,.0f} µs"
    return f"{shown} ({result / baseline:.2f}×)" if isinstance(baseline, float) else shown


def record(measurements: Iterable[Measurement], file: Path, seconds: float, limit: float) -> bool:
    """Append to `file` the results that it lacks, in `seconds` at most. True if none failed."""
    deadline, went_well = time.monotonic() + seconds, True
    lines = file.read_text().splitlines() if file.exists() else []
    known = {(e["row"], e["side"]): e for e in map(json.loads, lines) if "result" in e}
    for own in measurements:
        started = time.monotonic()
        if not (entry := known.get((own.row, own.side))):
            if started >= deadline:
                print(f"{own.name}: not reached", flush=True)
                continue
            entry = {"row": own.row, "side": own.side}
            entry |= attempt(own.take, min(limit, deadline - started))
            entry["took"] = round(time.monotonic() - started, 1)
            with file.open("a") as results:
                print(json.dumps(entry), file=results)
        baseline = known.get((own.row, BASELINE), {}).get("result")
        known[own.row, own.side] = entry
        went_well &= "result" in entry
        print(
            f"{own.name}: {_describe(entry, None if own.side == BASELINE else baseline)}",
            flush=True,
        )
    return went_well
