"""Photographs, from one cold command: from scratch, with a frozen body, and fine-tuned."""

import re
from argparse import Namespace
from collections.abc import Callable
from itertools import count

from cnnjax.pretrained import hub
from experiments.benchmark.timing import TORCH_MALLOC, cnnjax, compare, run_python

WEIGHTS = "timm/resnet18.a1_in1k"


def _ours(options: Namespace, *overrides: str) -> Callable[[], float]:
    """Each round takes another seed."""
    seeds, data = count(), ["data=csv", f"data.path={options.table}"]

    def side() -> float:
        finished = cnnjax("train", *data, *overrides, f"seed={next(seeds)}")
        print("  cnnjax:", *re.findall(r"^ *(?:#|1) .*", finished.output, re.MULTILINE), sep="\n  ")
        return finished.seconds

    return side


def _peer(options: Namespace, frozen: bool) -> Callable[[], float]:
    work = {"table": str(options.table), "weights": str(hub.download(WEIGHTS)), "frozen": frozen}

    def side() -> float:
        finished = run_python(
            ["-m", "experiments.benchmark.torch_resnet"], work, None, **TORCH_MALLOC
        )
        print(f"  PyTorch reached {finished.value:.2%} on test")
        return finished.seconds

    return side


def photos(options: Namespace) -> None:
    sides = {
        "frozen": _ours(options, f"model.weights={WEIGHTS}", "train.freeze=body"),
        "PyTorch, frozen": _peer(options, frozen=True),
        "from scratch": _ours(options),
    }
    compare("photographs", sides, options.rounds)


def finetune(options: Namespace) -> None:
    sides = {"cnnjax": _ours(options, f"model.weights={WEIGHTS}"), "PyTorch": _peer(options, False)}
    compare("fine-tuning", sides, options.rounds)
