"""`predict`, `evaluate` and `export`: the commands that use a trained model."""

import argparse
import csv
import functools
import itertools
import json
import re
import shlex
import sys
from pathlib import Path

from cnnjax.architecture import import_layers
from cnnjax.cli.parsing import STORE_HELP, StoreArguments, add_import_option, parser_for
from cnnjax.config import DataConfig
from cnnjax.data import load_collection
from cnnjax.data.decoding import expand
from cnnjax.errors import CnnjaxError
from cnnjax.files import as_text
from cnnjax.tracking import QUIET_MLFLOW
from cnnjax.tracking.location import Location
from cnnjax.tracking.models import is_file, load_model, load_models
from cnnjax.training import evaluation, runtime

RUN_HELP = "an MLflow run id, a checkpoint file, or `best`"
SEVERAL_HELP = f"{RUN_HELP}; several, with commas or spaces between them, are averaged"


def _parse(
    parser: argparse.ArgumentParser, arguments: list[str]
) -> tuple[argparse.Namespace, StoreArguments]:
    add_import_option(parser)
    store = StoreArguments.take(arguments)
    options = parser.parse_intermixed_args(store.rest)
    import_layers(options.imports)
    runtime.prepare()
    return options, store


def _runs_and_rest(words: list[str]) -> tuple[list[str], list[str]]:
    """The first word names models, and so does each next one that can be nothing else."""

    def is_model(word: str) -> bool:
        is_run = re.fullmatch("best|[0-9a-f]{32}", word) and not Path(word).exists()
        return bool(is_run) or (word.endswith(".safetensors") and "=" not in word)

    rest = list(itertools.dropwhile(is_model, words[1:]))
    first = [words[0]] if Path(words[0]).is_file() else words[0].split(",")
    return first + words[1 : len(words) - len(rest)], rest


def predict(arguments: list[str]) -> None:
    parser = parser_for("predict", STORE_HELP)
    parser.add_argument("run", metavar="RUN", help=SEVERAL_HELP)
    parser.add_argument("paths", metavar="PATH", nargs="+", help="image files, or folders of them")
    options, store = _parse(parser, arguments)
    runs, paths = _runs_and_rest([options.run, *options.paths])
    if not paths:
        raise CnnjaxError("give at least one image file or folder after the runs")
    files = expand(paths)
    model = load_models(runs, store.uri, store.experiment)
    probabilities = model.probabilities(files)
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["path", "label", "probability"])
    labels = [as_text(name) for name in model.classes]
    for file, best, probability in zip(
        files, probabilities.argmax(1), probabilities.max(1), strict=True
    ):
        # "./" keeps a path both text to a spreadsheet and the same file to a program.
        writer.writerow(
            [file if as_text(file) == file else f"./{file}", labels[best], f"{probability:.6f}"]
        )


def _data_config(run: str, overrides: list[str], store: StoreArguments) -> DataConfig:
    """The data that the overrides name; what they leave out comes from the run."""
    from cnnjax.cli.overrides import compose

    given = {override.lstrip("+").partition("=")[0] for override in overrides}
    if others := [key for key in given if key.partition(".")[0] != "data"]:
        raise CnnjaxError(f"evaluate takes only overrides of data, not '{others[0]}'")
    data = compose(overrides).data
    if "data" in given or is_file(run):
        return data
    from cnnjax.tracking.store import reading

    with reading(Location.of(store.uri)) as opened:
        own = opened.config(opened.trained_run(run, store.experiment))["data"]
    return DataConfig(**own | data.model_dump(include={key.partition(".")[2] for key in given}))


def evaluate(arguments: list[str]) -> None:
    parser = parser_for("evaluate", STORE_HELP)
    parser.add_argument("run", metavar="RUN", help=SEVERAL_HELP)
    parser.add_argument(
        "overrides", nargs="*", help="other data, such as data=folder data.path=DIR"
    )
    parser.add_argument("--split", help="train, val, test or all (default: test, or else all)")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    options, store = _parse(parser, arguments)
    runs, overrides = _runs_and_rest([options.run, *options.overrides])
    model = load_models(runs, store.uri, store.experiment)
    load = functools.partial(load_collection, _data_config(runs[0], overrides, store))
    own_data = not (overrides or is_file(runs[0]))
    result = evaluation.evaluate(model, load, options.split, own_data)
    if not options.json:
        print(f"data={load.args[0].source}: {result}")
        return
    scores = {"accuracy": result.accuracy, "images": len(result.labels), "split": result.split}
    print(json.dumps(scores | {"classes": result.per_class}))


def export(arguments: list[str]) -> None:
    from cnnjax.tracking.export import export_model

    parser = parser_for("export", STORE_HELP)
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument("--out", type=Path, default=Path("model"), help="default: model")
    options, store = _parse(parser, arguments)
    export_model(load_model(options.run, store.uri, store.experiment), options.out)
    quiet = " ".join(f"{name}={value}" for name, value in QUIET_MLFLOW.items())
    serve = f"mlflow models serve -m {shlex.quote(str(options.out))} --env-manager local"
    print(f"Wrote {options.out}. Serve it on 127.0.0.1:5000 with:\n{quiet} {serve}")
