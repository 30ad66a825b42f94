"""`predict`, `evaluate` and `export`: the commands that use a trained model."""

import csv
import itertools
import json
import re
import shlex
import sys
from pathlib import Path

from cnnjax.api import models
from cnnjax.cli.parsing import STORE_HELP, data_arguments, parse_with_store, parser_for
from cnnjax.data.finding import expand
from cnnjax.errors import CnnjaxError
from cnnjax.files import as_text
from cnnjax.inference.scores import path_as_text
from cnnjax.tracking import QUIET_MLFLOW

RUN_HELP = "an MLflow run id, a checkpoint file, an exported folder, or `best`"
SEVERAL_HELP = f"{RUN_HELP}; several, with commas or spaces between them, are averaged"


def _runs_and_rest(words: list[str]) -> tuple[list[str], list[str]]:
    """The first word names models, and so does each next one that can be nothing else."""

    def is_model(word: str) -> bool:
        is_run = re.fullmatch("best|[0-9a-f]{32}", word) and not Path(word).exists()
        return bool(is_run) or (word.endswith(".safetensors") and "=" not in word)

    rest = list(itertools.dropwhile(is_model, words[1:]))
    first = [words[0]] if Path(words[0]).exists() else words[0].split(",")
    return first + words[1 : len(words) - len(rest)], rest


def predict(arguments: list[str]) -> None:
    parser = parser_for("predict", STORE_HELP)
    parser.add_argument("run", metavar="RUN", help=SEVERAL_HELP)
    parser.add_argument("paths", metavar="PATH", nargs="+", help="image files, or folders of them")
    parser.add_argument("--top", metavar="K", type=int, default=1, help="the K likeliest classes")
    options, store = parse_with_store(parser, arguments)
    runs, paths = _runs_and_rest([options.run, *options.paths])
    if not paths:
        raise CnnjaxError("give at least one image file or folder after the runs")
    files = expand(paths)
    model = models.load(*runs, **store)
    answers = model.top(files, options.top)
    ranks = ["", *(f"_{rank}" for rank in range(2, len(answers[0]) + 1))]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["path", *(name + rank for rank in ranks for name in ("label", "probability"))])
    for file, likeliest in zip(files, answers, strict=True):
        cells = (cell for label, share in likeliest for cell in (as_text(label), f"{share:.6f}"))
        writer.writerow([path_as_text(file), *cells])


def evaluate(arguments: list[str]) -> None:
    parser = parser_for("evaluate", STORE_HELP)
    parser.add_argument("run", metavar="RUN", help=SEVERAL_HELP)
    parser.add_argument("overrides", nargs="*", help="other data: data=folder data.path=DIR")
    what = "train, val, test or all (default: test, or else all that the run did not see)"
    parser.add_argument("--split", help=what)
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    what = "write a row for each image, the most confident mistakes first"
    parser.add_argument("--out", metavar="FILE.csv", help=what)
    options, store = parse_with_store(parser, arguments)
    runs, overrides = _runs_and_rest([options.run, *options.overrides])
    data = data_arguments(overrides)
    result = models.evaluate(runs, split=options.split, out=options.out, **store, **data)
    print(json.dumps(result.as_dict()) if options.json else result)


def export(arguments: list[str]) -> None:
    parser = parser_for("export", STORE_HELP)
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    what = "a folder (default: model), FILE.onnx, or FILE.safetensors for the checkpoint alone"
    parser.add_argument("--out", type=Path, default=Path("model"), help=what)
    options, store = parse_with_store(parser, arguments)
    models.export(options.run, options.out, **store)
    print(f"Wrote {options.out}")
    if options.out.is_dir():
        quiet = " ".join(f"{name}={value}" for name, value in QUIET_MLFLOW.items())
        serve = f"mlflow models serve -m {shlex.quote(str(options.out))} --env-manager local"
        print(f"Serve it on 127.0.0.1 with:\n{quiet} {serve} --port 5000")
