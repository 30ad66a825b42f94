"""The compiled program: many steps of several trials at once."""

import functools
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from cnnjax.execution.devices import (
    AXIS,
    BY_STEP_AND_EXAMPLE,
    KEPT_PROGRAMS,
    WHOLE,
    Devices,
    jit_over,
)
from cnnjax.execution.forward import Batch
from cnnjax.execution.fusion import Fusion
from cnnjax.training.step import Recipe


@functools.lru_cache(KEPT_PROGRAMS)
def training_program(recipes: tuple[Recipe, ...], spread: Devices, brief: bool) -> Any:
    """(states, hyper, batches, images, count) -> a (state, summed loss) for each trial.

    Each trial's batches have the shape (steps, examples). Only the first `count` steps are taken;
    None takes all.
    """
    fusion, axis = Fusion([replace(own, brief=brief) for own in recipes]), AXIS if spread else None

    def train(states: tuple, hyper: tuple, batches: tuple, images: Array, count: Any) -> tuple:
        fixed = fusion.stack(hyper), fusion.stack(batches)

        def advance(step: Any, carried: list[Any]) -> list[Any]:
            def one(recipe: Recipe, carry: tuple, hyper: Any, batches: Batch) -> tuple:
                state, total = carry
                batch = {k: lax.dynamic_index_in_dim(v, step, 0, False) for k, v in batches.items()}
                state, loss = recipe.step(axis, images, state, hyper, batch)
                return state, total + loss

            return fusion.map(one, carried, *fixed)

        start = fusion.stack([(state, jnp.float32(0)) for state in states])
        steps = len(batches[0]["index"])
        if steps == 1:
            return fusion.unstack(advance(0, start))
        return fusion.unstack(lax.fori_loop(0, steps if count is None else count, advance, start))

    specs = WHOLE, WHOLE, BY_STEP_AND_EXAMPLE, WHOLE, WHOLE
    return jit_over(spread, train, specs, brief, donate_argnums=0)
