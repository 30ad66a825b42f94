"""Several trials in one program. Those of one kind are stacked, and traced once under `vmap`."""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp


class Fusion:
    """A stack holds the arrays of all the trials of one kind. A lone trial is its own stack."""

    def __init__(self, kinds: Sequence[Hashable]) -> None:
        self.trials: dict[Hashable, list[int]] = {}
        for trial, kind in enumerate(kinds):
            self.trials.setdefault(kind, []).append(trial)

    def stack(self, by_trial: Sequence[Any]) -> list[Any]:
        groups = ([by_trial[trial] for trial in trials] for trials in self.trials.values())
        return [
            jax.tree.map(lambda *arrays: jnp.stack(arrays), *group) if group[1:] else group[0]
            for group in groups
        ]

    def map(self, function: Callable, *stacks: list[Any]) -> list[Any]:
        """`function(kind, *arguments)` for every trial, as stacks."""
        results = []
        for (kind, trials), *arguments in zip(self.trials.items(), *stacks, strict=True):
            of_kind = functools.partial(function, kind)
            results.append((jax.vmap(of_kind) if trials[1:] else of_kind)(*arguments))
        return results

    def unstack(self, stacks: list[Any]) -> tuple:
        by_trial = {
            trial: jax.tree.map(operator.itemgetter(row), stack) if trials[1:] else stack
            for trials, stack in zip(self.trials.values(), stacks, strict=True)
            for row, trial in enumerate(trials)
        }
        return tuple(by_trial[trial] for trial in sorted(by_trial))
