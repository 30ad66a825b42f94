"""MLflow's own UI, on loopback and in its light configuration."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

import psutil

from cnnjax.errors import CnnjaxError
from cnnjax.tracking import QUIET_MLFLOW
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import MEMBER, SweepRun

HOST = "127.0.0.1"
USUAL_PORT = 5000
COLUMNS = ("best_val_accuracy", "test_accuracy", "parameters")


def sweep_link(server: str, sweep: SweepRun) -> str:
    columns = ",".join(f"metrics.`{metric}`" for metric in COLUMNS)
    query = {
        "searchFilter": f"tags.`{MEMBER}{sweep.run_id}` != ''",
        "orderByKey": f"metrics.`{COLUMNS[0]}`",
        "orderByAsc": "false",
        "selectedColumns": columns,
        "workflowType": "machine_learning",
    }
    return f"{server.rstrip('/')}/#/experiments/{sweep.experiment_id}/runs?{urlencode(query)}"


def free_port(wanted: int | None) -> int:
    for port in (USUAL_PORT, 0) if wanted is None else (wanted,):
        with suppress(OSError, OverflowError), socket.create_server((HOST, port)) as probe:
            return probe.getsockname()[1]
    raise CnnjaxError(f"cannot listen on port {wanted}; choose another with --port")


@contextmanager
def serving(location: Location, port: int) -> Iterator[subprocess.Popen]:
    """A server that answers by the time the block starts, and ends with it."""
    # The URI goes through the environment, where other users cannot read a password in it.
    settings = {
        "MLFLOW_BACKEND_STORE_URI": location.uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "PYTHONWARNINGS": "ignore",
    }
    options = [
        f"--host={HOST}",
        f"--port={port}",
        "--workers=1",
        "--uvicorn-opts=--log-level error",
    ]
    server = psutil.Popen(
        [sys.executable, "-m", "mlflow", "ui", *options],
        env=os.environ | QUIET_MLFLOW | settings,
        cwd=location.folder,
        stdout=subprocess.DEVNULL,
    )
    try:
        while not _answers(port):
            if server.poll() is not None:
                raise CnnjaxError("MLflow's server did not start; its own message is above")
            time.sleep(0.1)
        yield server
    finally:
        with suppress(psutil.NoSuchProcess):
            family = [*server.children(recursive=True), server]
            for process in family:
                process.terminate()
            for process in psutil.wait_procs(family, timeout=5)[1]:
                process.kill()


def _answers(port: int) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(f"http://{HOST}:{port}/health", timeout=1):
        return True
    return False
