"""MLflow's own UI, on loopback and in its light configuration."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlencode

import psutil

from cnnjax.errors import CnnjaxError
from cnnjax.tracking import QUIET_MLFLOW
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import COMPARES, MEMBER, SweepRun, ranking_metric
from cnnjax.tracking.store import STORE_ERRORS, Store

HOST = "127.0.0.1"
USUAL_PORT = 5000
VIEW = "mlflow.sharedViewState."
WORKFLOW = {"workflowType": "machine_learning"}
SUPERVISED = (
    "import runpy, sys; from cnnjax.processes import die_with; die_with(int(sys.argv.pop(1))); "
    "runpy.run_module('mlflow', run_name='__main__')"
)


def _search(sweep: SweepRun, metric: str = "accuracy") -> dict[str, Any]:
    return {
        "searchFilter": f"tags.`{MEMBER}{sweep.run_id}` != ''",
        "orderByKey": f"metrics.`best_val_{metric}`",
        "orderByAsc": False,
    }


def save_view(store: Store, sweep: SweepRun) -> bool:
    """The sweep's runs, best first, with their scores and swept settings as columns."""
    members = store.members(sweep)
    metric = ranking_metric(members)
    swept = dict.fromkeys(key for member in members for key in member.settings)
    shown = [f"best_val_{metric}", *["test_accuracy"] * (COMPARES not in sweep.tags)]
    columns = [f"metrics.`{name}`" for name in shown] + [f"params.`{key}`" for key in swept]
    view = json.dumps(_search(sweep, metric) | {"selectedColumns": columns})
    with suppress(*STORE_ERRORS):  # the store may be read-only
        store.client.set_experiment_tag(sweep.experiment_id, VIEW + sweep.run_id, view)
        return True
    return False


def sweep_link(server: str, sweep: SweepRun, has_view: bool = False) -> str:
    query = (
        {"viewStateShareKey": sweep.run_id}
        if has_view
        else _search(sweep) | {"orderByAsc": "false"}
    )
    query |= WORKFLOW
    return f"{server.rstrip('/')}/#/experiments/{sweep.experiment_id}/runs?{urlencode(query)}"


def run_link(server: str, experiment_id: str, run_id: str, file: str = "") -> str:
    page = f"experiments/{experiment_id}/runs/{run_id}" + f"/artifacts/{file}" * bool(file)
    return f"{server.rstrip('/')}/#/{page}?{urlencode(WORKFLOW)}"


def free_port(wanted: int | None) -> int:
    for port in (USUAL_PORT, 0) if wanted is None else (wanted,):
        with suppress(OSError, OverflowError), socket.create_server((HOST, port)) as probe:
            return probe.getsockname()[1]
    raise CnnjaxError(f"cannot listen on port {wanted}; choose another with --port")


@contextmanager
def serving(location: Location, port: int) -> Iterator[subprocess.Popen]:
    """A server that answers by the time the block starts, and ends with it or with this process."""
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
        [sys.executable, "-P", "-c", SUPERVISED, str(os.getpid()), "ui", *options],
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
