"""Reach a sweep's `Writer`, in this process or in one of its own.

Importing MLflow and creating its database take seconds of Python. The shell has that done in a
second process while the first imports JAX, and so it never holds the lock that training needs.
"""

import atexit
import contextlib
import gc
import importlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from operator import attrgetter
from typing import Any, cast

from cnnjax.errors import CnnjaxError
from cnnjax.processes import quick_imports
from cnnjax.tracking.location import Location

UNUSED_BY_THE_WRITER = ("pandas", "scipy")
"""MLflow runs without these, as mlflow-skinny does, and then starts a quarter sooner."""
Connection = Callable[..., Any]
"""Calls a method of the writer, by its name. The first call is `open`."""


class StoreFault(CnnjaxError):
    is_transient = False


class InProcess:
    def __call__(self, method: str, *arguments: Any) -> Any:
        from cnnjax.tracking.store import STORE_ERRORS, store_error
        from cnnjax.tracking.writer import Writer, is_transient

        try:
            if method == "open":
                self.location = arguments[0]
                self.writer = Writer(*arguments)
                return None
            return attrgetter(method)(self.writer)(*arguments)
        except STORE_ERRORS as error:
            fault = StoreFault(str(store_error(self.location, error)))
            fault.is_transient = is_transient(error)
            raise fault from None


class Subprocess:
    """It ends when its pipe closes, so it never outlives the command."""

    def __init__(self) -> None:
        serve = f"import sys; sys.path = {sys.path!r}; import {__name__} as c; c.serve()"
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([sys.executable, "-c", serve], **pipes)
        self.requests, self.answers = cast(Any, (self.process.stdin, self.process.stdout))
        atexit.register(self.process.kill)

    def __call__(self, *request: Any) -> Any:
        try:
            pickle.dump(request, self.requests)
            self.requests.flush()
            answer = pickle.load(self.answers)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise CnnjaxError("the process that writes to MLflow has ended") from None
        if isinstance(answer, CnnjaxError):
            raise answer
        return answer


_started: list[Subprocess] = []


def start_ahead() -> None:
    """For a process that will train once, and has not yet imported JAX."""
    if "jax" not in sys.modules:
        _started.append(Subprocess())


def connect(location: Location) -> Connection:
    """A server's password and time-outs are set in this process's environment, so it stays here."""
    return _started[0] if _started and location.database else InProcess()


def serve() -> None:
    for number in signal.SIGINT, signal.SIGTERM:  # the command still has runs to end
        signal.signal(number, signal.SIG_IGN)
    requests, answers, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    sys.modules.update(dict.fromkeys(UNUSED_BY_THE_WRITER))  # type: ignore[arg-type]
    with quick_imports():
        importlib.import_module("cnnjax.tracking.writer")
    gc.freeze()
    gc.set_threshold(100_000)
    call = InProcess()
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while request := pickle.load(requests):
            try:
                answer = call(*request)
            except CnnjaxError as error:
                answer = error
            pickle.dump(answer, answers)
            answers.flush()
    os._exit(0)
