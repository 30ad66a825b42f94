"""`report` and `ui`: the commands that show what a sweep found."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cnnjax.cli.parsing import STORE_HELP, data_arguments, parse_with_store, parser_for, take_store
from cnnjax.errors import CnnjaxError
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import REPORT, REPORTED, SweepRun

SWEEP_HELP = "a sweep's name, or its run id or the start of it (default: the latest)"


def report(arguments: list[str]) -> None:
    parser = parser_for("report", STORE_HELP)
    add = parser.add_argument
    add("words", nargs="*", metavar="SWEEP", help=f"{SWEEP_HELP}, then any overrides of data")
    add("--out", type=Path, help="a page with a CSV beside it (report.html), .pdf, .md or .tex")
    add("--paper", type=Path, metavar="FOLDER", help="for each figure and table as a file")
    add("--run", help="picture only this run: an id, a checkpoint file, or `best`")
    add("--image", help="the image to follow: a file, or a validation image's number")
    add("--filter", help="whose favourite patches to show, such as conv2 or conv2:7")
    options, store = parse_with_store(parser, arguments)
    overrides = [word for word in options.words if re.match(r"\+*data(\.\w+)?=", word)]
    sweeps = [word for word in options.words if word not in overrides]
    if sweeps[0 if options.run else 1 :]:
        raise CnnjaxError(f"report takes one sweep or one --run, and '{sweeps[-1]}' is one more")

    from cnnjax.api.reports import write_report

    sweep = sweeps[0] if sweeps else None
    image = int(options.image) if (options.image or "").isdecimal() else options.image
    focus = {"run": options.run, "image": image, "filter": options.filter}
    data = data_arguments(overrides)
    print(write_report(options.out, sweep, paper=options.paper, **focus, **store, **data))


@contextmanager
def _reporting(location: Location, sweep: SweepRun, wanted: bool) -> Iterator[Callable[[], int]]:
    """Attach the sweep's report in a process of its own, which frees its memory.

    It yields a way to wait for that process's status.
    """
    if not wanted:
        yield lambda: 0
        return
    environment = os.environ | {"MLFLOW_TRACKING_URI": location.uri, "JAX_PLATFORMS": "cpu"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "cnnjax", "report", sweep.run_id, f"--out={folder}/a.html"]
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
            try:
                yield process.wait
            finally:
                process.terminate()


def ui(arguments: list[str]) -> None:
    parser = parser_for("ui", STORE_HELP)
    parser.add_argument("sweep", nargs="?", help=SWEEP_HELP)
    parser.add_argument("--port", type=int, help="default: 5000, or any free one")
    store, rest = take_store(arguments)
    options = parser.parse_args(rest)

    from cnnjax.tracking import dashboard
    from cnnjax.tracking.store import reading

    location = Location.of(store["uri"])
    with reading(location) as opened:
        sweep = opened.sweep(options.sweep, store["experiment"])
        has_view = dashboard.save_view(opened, sweep)
        is_current = sweep.tags.get(REPORTED) == opened.stage(sweep)
        unreported = not (is_current and opened.holds(sweep.run_id, REPORT))

    def print_links(server: str, wait_for_report: Callable[[], int]) -> None:
        print(dashboard.sweep_link(server, sweep, has_view), flush=True)
        # The run's own page has its description below the fold, so the link opens the report.
        file = "" if wait_for_report() else REPORT
        link = dashboard.run_link(server, sweep.experiment_id, sweep.run_id, file)
        print(f"The answer and the report: {link}" if file else f"The sweep's run: {link}")

    if location.is_server:
        with _reporting(location, sweep, unreported) as wait:
            print_links(str(location), wait)
        return
    port = dashboard.free_port(options.port)
    print(f"Starting MLflow on {location} …", flush=True)
    with (
        _reporting(location, sweep, unreported) as wait,
        dashboard.serving(location, port) as server,
    ):
        print_links(f"http://{dashboard.HOST}:{port}", wait)
        print("The first link lists the runs. Ctrl-C stops the server.", flush=True)
        raise CnnjaxError(f"MLflow's server stopped with status {server.wait()}")
