"""A thread that owns MLflow, so that its start-up, its writes and its outages stall no training."""

import logging
import math
import os
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from cnnjax.errors import CnnjaxError
from cnnjax.tracking.connection import Connection, StoreFault

log = logging.getLogger(__name__)
T = TypeVar("T")
FIRST_CONTACT_SECONDS = 10
"""A store that has never answered is more likely mistyped than down."""
REQUEST_SECONDS = (2, 120)
"""The least and the most time that a silent server is given for one request."""
TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"


class Tracker:
    """Runs tasks in order. A task that meets a passing fault is tried until it succeeds."""

    def __init__(self, connect: Callable[[], Connection], patience: float, answered: bool) -> None:
        self.connect, self.patience = connect, patience
        self.answered = answered
        self.tasks: queue.SimpleQueue[tuple[Callable[[Connection], Any], Future] | None] = (
            queue.SimpleQueue()
        )
        self.writer: Connection | None = None
        self.failure: BaseException | None = None
        self.waiters: set[Future] = set()
        self.own_timeout = os.environ.get(TIMEOUT)
        self.started = False
        threading.Thread(target=self._serve, name="cnnjax-tracker", daemon=True).start()

    def submit(self, task: Callable[[Connection], T]) -> Future[T]:
        future: Future[T] = Future()
        self.started = True
        self.tasks.put((task, future))
        return future

    def call(self, task: Callable[[Connection], T], timeout: float | None = None) -> T:
        """Wait for a task. Only while someone waits does an outage use up the patience."""
        future = self.submit(task)
        self.waiters.add(future)
        try:
            return future.result(timeout)
        finally:
            self.waiters.discard(future)

    def stop(self) -> None:
        self.failure = self.failure or CnnjaxError("tracking has stopped")
        self.tasks.put(None)
        os.environ.pop(TIMEOUT, None)
        os.environ.update({TIMEOUT: self.own_timeout} if self.own_timeout else {})

    def _serve(self) -> None:
        while item := self.tasks.get():
            task, future = item
            try:
                future.set_result(self._persist(task))
            except BaseException as error:
                self.failure = error
                future.set_exception(error)

    def _persist(self, task: Callable[[Connection], T]) -> T:
        attempts, waited = 0, 0.0
        while not self.failure:
            started, known = time.monotonic(), self.answered or self.writer
            limit = self.patience if known else min(self.patience, FIRST_CONTACT_SECONDS)
            least, most = REQUEST_SECONDS
            seconds = min(max(math.ceil(limit - waited), least), int(self.own_timeout or most))
            os.environ[TIMEOUT] = str(seconds)  # MLflow's client has no other way to set it
            try:
                self.writer = self.writer or self.connect()
                return task(self.writer)
            except StoreFault as error:
                fault = error
                spent = waited + time.monotonic() - started
                # One more try gets past a run that was deleted, or an experiment just created.
                if (self.waiters and spent > limit) if fault.is_transient else attempts:
                    raise fault from None
            attempts += 1
            if attempts == 2:
                log.warning("%s. Trying again; no training is lost.", fault)
            time.sleep(min(0.1 * attempts, 2))
            waited += time.monotonic() - started if self.waiters else 0
        raise self.failure
