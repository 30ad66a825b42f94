"""`report` and `ui`: the commands that show what a sweep found."""

from pathlib import Path

from cnnjax.cli.parsing import STORE_HELP, StoreArguments, add_import_option, parser_for
from cnnjax.errors import CnnjaxError
from cnnjax.tracking.location import Location

SWEEP_HELP = "a sweep's name or run id (default: the latest)"


def report(arguments: list[str]) -> None:
    parser = parser_for("report", STORE_HELP)
    parser.add_argument("sweep", nargs="?", help=SWEEP_HELP)
    parser.add_argument(
        "--out", type=Path, default=Path("report.html"), help="a CSV goes beside it"
    )
    parser.add_argument("--run", help="picture only this run: an id, a checkpoint file, or `best`")
    parser.add_argument(
        "--image", help="the image to follow: a file, or a validation image's number"
    )
    parser.add_argument(
        "--filter", help="whose favourite patches to show, such as conv2 or conv2:7"
    )
    add_import_option(parser)
    store = StoreArguments.take(arguments)
    options = parser.parse_args(store.rest)

    from cnnjax.api import write_report
    from cnnjax.architecture import import_layers

    import_layers(options.imports)
    written = write_report(
        options.out,
        options.sweep,
        run=options.run,
        image=int(options.image) if (options.image or "").isdecimal() else options.image,
        filter=options.filter,
        uri=store.uri,
        experiment=store.experiment,
    )
    if written.findings:
        print(written.findings, end="\n\n")
    print("Wrote", " and ".join(map(str, written.files)))


def ui(arguments: list[str]) -> None:
    parser = parser_for("ui", STORE_HELP)
    parser.add_argument("sweep", nargs="?", help=SWEEP_HELP)
    parser.add_argument("--port", type=int, help="default: 5000, or any free one")
    store = StoreArguments.take(arguments)
    options = parser.parse_args(store.rest)

    from cnnjax.tracking import dashboard
    from cnnjax.tracking.store import reading

    location = Location.of(store.uri)
    with reading(location) as opened:
        sweep = opened.sweep(options.sweep, store.experiment)
    if location.is_server:
        print(dashboard.sweep_link(str(location), sweep))
        return
    port = dashboard.free_port(options.port)
    print(f"Starting MLflow on {location} …", flush=True)
    with dashboard.serving(location, port) as server:
        print(dashboard.sweep_link(f"http://{dashboard.HOST}:{port}", sweep))
        print("Open that link. Ctrl-C stops the server.", flush=True)
        raise CnnjaxError(f"MLflow's server stopped with status {server.wait()}")
