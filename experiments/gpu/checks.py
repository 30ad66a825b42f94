"""Hold training on the device to the definition. Each check returns its error, or raises."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cnnjax.execution.runtime import accepted
from cnnjax.platforms import Platform
from cnnjax.training.learner import Learner
from cnnjax.training.loop import Group
from experiments.benchmark.timing import Work
from experiments.gpu.trials import Settings, crossed, learners

TOLERANCE = 0.01
"""Of what an array has learnt. Rounding may move a maximum, or a value across ReLU's corner."""
BRIEF = {"optimizer": "sgd", "lr": 0.01, "schedule": "constant", "batch_size": 16, "epochs": 1}
DEEP = {"model": "vgg_small", "channels": [8], "hidden": [12]}
NETWORKS: list[Settings] = [
    {"model": "two_conv", "channels": [8, 8], "window": 3, "hidden": [20]},
    {"pool": "l2", "stride": 2},
    {"pool": "avg", "pool_window": 3, "pool_stride": 2},
    {"model": "two_conv", "channels": [6, 16], "window": 3, "dropout": 0.2},
    DEEP | {"norm": True, "residual": True, "pool": "blur", "head": "avg"},
    DEEP | {"dilation": 2, "model.layers.conv2.groups": 2},
]
EVERYTHING = {"precision": "bf16", "optimizer": "muon", "shift": 1, "rotate": 5, "flip": True}


def fresh(trials: Sequence[Settings]) -> list[Learner]:
    return learners([BRIEF | own for own in trials], (16, 16, 1), 60, Platform.current())


def trained(group: list[Learner], device: Any = None, until: float = np.inf) -> list[Learner]:
    for _ in Group(group, (device or jax.devices()[0],)).train(until, lambda steps: None):
        pass
    if stopped := [own.progress.stopped for own in group if own.progress.diverged]:
        raise AssertionError(stopped[0])
    return group


def largest_error(got: Learner, want: Learner, start: Learner) -> float:
    """Over the validation loss and each array. An array that hardly learns counts for less."""
    ours, theirs, first = (jax.tree.leaves(own.state.params) for own in (got, want, start))
    learnt = np.array([np.linalg.norm(a - b) for a, b in zip(theirs, first, strict=True)])
    apart = np.array([np.linalg.norm(a - b) for a, b in zip(theirs, ours, strict=True)])
    losses = [own.progress.history[-1]["val_loss"] for own in (got, want)]
    errors = [*apart / (learnt + 1e-3 * learnt.max()), abs(losses[0] / losses[1] - 1)]
    return float(np.max(errors))


def agree(got: list[Learner], want: list[Learner], trials: list[Settings]) -> str:
    errors = [largest_error(*own) for own in zip(got, want, fresh(trials), strict=True)]
    for error, settings in zip(errors, trials, strict=True):
        if not error < TOLERANCE:
            raise AssertionError(f"{settings} is off by {error:.2g}")
    return f"passed, with an error of {max(errors):.1g}"


def options(work: Work) -> str:
    wanted = dict(Platform.current().compiler_options)
    if unknown := wanted.keys() - accepted(wanted).keys():
        raise AssertionError(f"this XLA refuses {', '.join(sorted(unknown))}")
    return "passed"


def lowering(work: Work) -> str:
    """By jax.grad and by the delta rules, against `lax` on the host."""
    jax.config.update("jax_default_matmul_precision", "highest")
    networks, ways = NETWORKS[: work["networks"]], ("autodiff", "delta")
    want = trained(fresh([own | {"lowering": "lax"} for own in networks]), jax.devices("cpu")[0])
    trials = [
        own | {"lowering": work["lowering"], "gradients": g} for g in ways for own in networks
    ]
    return agree(trained(fresh(trials)), want * len(ways), trials)


def fusion(work: Work) -> str:
    """Seeds of different networks in one program, against each trial alone."""
    jax.config.update("jax_default_matmul_precision", "highest")
    networks = NETWORKS[:1] + NETWORKS[1 : work["networks"]][-1:]
    trials = [own | seed for own in networks for seed in crossed(seed=[0, 1])]
    alone = [trained([own])[0] for own in fresh(trials)]
    return agree(trained(fresh(trials)), alone, trials)


def resume(work: Work) -> str:
    """Bit for bit, in the precision that users get."""
    trials = [NETWORKS[0] | own | {"epochs": 2} for own in [{}, EVERYTHING][: work["networks"]]]
    resumed = fresh(trials)
    for own, earlier in zip(resumed, trained(fresh(trials), until=1), strict=True):
        own.restore(earlier.snapshot(), Path("memory"))
    for got, want in zip(trained(resumed), trained(fresh(trials)), strict=True):
        jax.tree.map(np.testing.assert_array_equal, got.state, want.state)
    return "passed, bit for bit"
