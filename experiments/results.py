"""Build the results page from the MLflow store that holds the studies.

python -m experiments.results --machine "what they ran on" > docs/results.md
"""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tabulate import tabulate

import cnnjax as cj
from cnnjax.config import DataConfig
from cnnjax.statistics.estimate import Estimate
from cnnjax.statistics.findings import Findings
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import Result, ranked
from cnnjax.tracking.store import Store, reading

NIELSEN_TOLERANCE = 0.15


@dataclass(frozen=True)
class Row:
    experiment: str
    what: str
    published: float | None = None
    goal: float | None = None
    """By default, the published figure."""
    variant: str | None = None
    """The model's name."""
    ensemble: bool = False
    data: str = "mnist"


ROWS = [
    Row("mlp_500", "two hidden layers of 500", 98.29),
    Row("textbook", "20 sigmoid filters, quadratic loss, delta rules"),
    Row("nielsen", "FC100, sigmoid", 97.80, variant="dense"),
    Row("nielsen", "C20, FC100, sigmoid", 98.78, variant="one_conv"),
    Row("nielsen", "C20, C40, FC100, sigmoid", 99.06, variant="two_conv"),
    Row("nielsen", "the same with ReLU", 99.23, variant="relu"),
    Row("nielsen", "with one-pixel shifts", 99.37, variant="shifts"),
    Row("nielsen", "shifts, two FC1000, dropout", 99.60, variant="dropout"),
    Row(
        "nielsen",
        "those averaged (published: a vote of five)",
        99.67,
        variant="dropout",
        ensemble=True,
    ),
    Row("lenet5", "LeNet-5", 99.05),
    Row("mnist_fast", "99% in the least time", 99.04, goal=99.0),
    Row("mnist_best", "one network", goal=99.6),
    Row("mnist_best", "their ensemble", goal=99.7, ensemble=True),
    Row("fashion_best", "Fashion-MNIST", goal=94.0, data="fashion_mnist"),
    Row("cifar10_fast", "CIFAR-10", goal=90.76, data="cifar10"),
]
INTRODUCTION = """# Results

Each study is an overlay in `conf/experiment/`, and runs with one command:

```console
$ cnnjax train experiment=nielsen
$ python -m experiments.results --machine "what they ran on" > docs/results.md
```

The second command writes this page from MLflow. These runs used {machine}.

"Ours" is test accuracy in percent, on MNIST unless the row says otherwise, at the epoch that
validation chose. It is the mean over the seeds with its 95% interval. Nielsen's rows follow
his rule instead, the best of the seeds by validation, and may fall {tolerance} points short of the
goal.
"""
SOURCES = """
The published figures are those of M. Nielsen, *Neural Networks and Deep Learning*, chapter 6;
LeCun et al., 1998, for LeNet-5; and tuomaso/train_mnist_fast. The goal of `cifar10_fast` is what
airbench reaches on a copy of CIFAR-10 in JPEG files, given as `data.path=FOLDER`. Figures for that
copy cannot be set beside those for CIFAR-10 itself.
"""
FILTERS = """## `textbook`

The filters that it learns, from `cnnjax report textbook`:

![Twenty 5×5 filters](textbook_filters.svg)
"""


def sweeps_of(store: Store, experiment: str) -> Iterator[list[Result]]:
    """Each sweep's trials, the latest sweep first."""
    with contextlib.suppress(cj.CnnjaxError):
        yield from map(store.trials, store.sweeps(experiment))


def trials_for(store: Store, row: Row) -> list[Result]:
    """Best first, from the latest sweep that trained this row's network on its data."""

    def belongs(trial: Result) -> bool:
        params = store.client.get_run(str(trial.run_id)).data.params
        return params["data"] == row.data and row.variant in (None, params["model"])

    found = (list(filter(belongs, ranked(own))) for own in sweeps_of(store, row.experiment))
    return next(filter(None, found), [])


def ensemble_accuracy(store: Store, trials: list[Result]) -> float:
    ids = [str(trial.run_id) for trial in trials]
    data = DataConfig(**store.config(ids[0])["data"])
    return cj.evaluate(cj.load(*ids, uri=store.location.uri), data.source, path=data.path).accuracy


def cells(store: Store, row: Row) -> list[str]:
    trials = trials_for(store, row)
    goal = row.goal or row.published
    known = [
        f"`{row.experiment}`",
        row.what,
        *(f"{v:.2f}" if v else "" for v in (row.published, goal)),
    ]
    if not trials:
        return [*known, "unmeasured"]
    if row.ensemble:
        ours = Estimate.of([ensemble_accuracy(store, trials)])
    else:
        counted = trials[:1] if row.experiment == "nielsen" else trials
        ours = Estimate.of([trial.metrics["test_accuracy"] for trial in counted])
    slack = NIELSEN_TOLERANCE if row.experiment == "nielsen" else 0
    verdict = (
        "" if not goal else "met" if round(100 * ours.mean + slack, 6) >= goal else "**missed**"
    )
    return [*known, str(ours), verdict, str(len(trials))]


def by_data(store: Store, experiment: str) -> dict[str, list[Result]]:
    """For each data set, its trials in the latest sweep that had any."""
    found: dict[str, list[Result]] = {}
    for trials in reversed(list(sweeps_of(store, experiment))):
        sources = {t.name: store.config(t.run_id)["data"]["source"] for t in trials if t.run_id}
        for source in dict.fromkeys(sources.values()):
            found[source] = [trial for trial in trials if sources.get(trial.name) == source]
    return found


def study(store: Store, experiment: str, show: Callable[[Findings], str]) -> str:
    parts = [
        f"On `{source}`:\n\n{show(Findings.of(trials))}"
        for source, trials in by_data(store, experiment).items()
    ]
    return "\n\n".join([f"## `{experiment}`", *(parts or ["Unmeasured."])])


def effects(findings: Findings) -> str:
    return "\n".join(f"- {line}" for lines in findings.sentences.values() for line in lines)


def ranking(findings: Findings) -> str:
    headers, rows = findings.table
    return markdown([(row[1].rpartition("/")[2], *row[2:]) for row in rows], list(headers[1:]))


STUDIES = {"design_grid": effects, "small_filters": ranking}
"""Sweeps that are reported whole, and how."""


def markdown(rows: list, headers: list[str]) -> str:
    return tabulate(rows, headers, "github", disable_numparse=True)


def page(location: Location, machine: str) -> str:
    headers = ["Experiment", "Network", "Published", "Goal", "Ours", "", "Seeds"]
    with reading(location) as store:
        rows = [cells(store, row) for row in ROWS]
        table = markdown([row + [""] * (len(headers) - len(row)) for row in rows], headers)
        studies = "\n\n".join(study(store, *item) for item in STUDIES.items())
    introduction = INTRODUCTION.format(machine=machine, tolerance=NIELSEN_TOLERANCE)
    return "\n".join([introduction, table, SOURCES, FILTERS, studies])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--machine", required=True, help="the hardware and JAX version, in words")
    parser.add_argument("--uri", help="the MLflow store (default: as for cnnjax train)")
    options = parser.parse_args()
    print(page(Location.of(options.uri), options.machine))
