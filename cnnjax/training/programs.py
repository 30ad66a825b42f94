"""The compiled programs: many steps of several trials at once, and their evaluation."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cnnjax.training.forward import Forward
from cnnjax.training.runtime import compiler_options

if TYPE_CHECKING:  # prediction has no use for optax, which is slow to import
    from cnnjax.training.step import Recipe

Devices = tuple[Any, ...]
AXIS = "examples"
WHOLE, BY_EXAMPLE, BY_STEP_AND_EXAMPLE = (
    PartitionSpec(),
    PartitionSpec(AXIS),
    PartitionSpec(None, AXIS),
)
KEPT_PROGRAMS = 24
"""Older programs are freed, so memory levels off however many trials there are."""


def put(tree: Any, devices: Devices, spec: PartitionSpec = WHOLE) -> Any:
    """Host arrays onto devices. Where those span hosts, every host passes the same arrays."""
    if len(devices) == 1:
        return jax.device_put(tree, devices[0])
    sharding = NamedSharding(Mesh(np.array(devices), AXIS), spec)
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    arrays = jax.tree.map(np.asarray, tree)
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), arrays
    )


def _stack_alike(kinds: tuple[Any, ...], *arguments: tuple) -> dict[Any, tuple[list[int], Any]]:
    """For each kind of trial, the positions of those trials and their arguments, stacked."""
    stacks = {}
    for kind in dict.fromkeys(kinds):
        positions = [position for position, other in enumerate(kinds) if other == kind]
        each = [tuple(argument[position] for argument in arguments) for position in positions]
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *each) if each[1:] else each[0]
        stacks[kind] = positions, stacked
    return stacks


def _over(function: Callable, positions: list[int]) -> Callable:
    return jax.vmap(function) if positions[1:] else function


def _unstack(stacks: dict[Any, tuple[list[int], Any]], results: list[Any]) -> tuple:
    by_position = {}
    for (positions, _), result in zip(stacks.values(), results, strict=True):
        for row, position in enumerate(positions):
            pick = functools.partial(lax.index_in_dim, index=row, keepdims=False)
            by_position[position] = jax.tree.map(pick, result) if positions[1:] else result
    return tuple(by_position[position] for position in sorted(by_position))


def _jit(function: Callable, spread: Devices, brief: bool, specs: tuple, **options: Any) -> Any:
    if spread:
        mesh = Mesh(np.array(spread), AXIS)
        function = jax.shard_map(
            function, mesh=mesh, in_specs=specs, out_specs=WHOLE, check_vma=False
        )
    chosen = compiler_options(brief, on_every_device=len(spread) == jax.device_count())
    return jax.jit(function, compiler_options=chosen, **options)


@functools.lru_cache(KEPT_PROGRAMS)
def training_program(recipes: tuple["Recipe", ...], spread: Devices, brief: bool) -> Any:
    """(states, numbers, batches, images, count) -> a (state, summed loss) for each trial.

    Each trial's batches have the shape (steps, examples). Only the first `count` steps are taken;
    None takes all. `spread` holds the devices that share each batch, and is empty for one device.
    """
    axis = AXIS if spread else None

    def train(states: tuple, numbers: tuple, batches: tuple, images: Array, count: Any) -> tuple:
        stacks = _stack_alike(recipes, states, (jnp.float32(0),) * len(recipes), numbers, batches)

        def advance(
            recipe: "Recipe", step: Any, state: Any, total: Any, own: Any, rows: Any
        ) -> Any:
            batch = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, step, keepdims=False), rows)
            state, loss = recipe.step(axis, images, state, own, batch)
            return state, total + loss

        def advance_all(step: Any, carried: list[Any]) -> list[Any]:
            return [
                _over(functools.partial(advance, recipe, step), positions)(*carry, *stacked[2:])
                for (recipe, (positions, stacked)), carry in zip(
                    stacks.items(), carried, strict=True
                )
            ]

        start = [stacked[:2] for _, stacked in stacks.values()]
        steps = len(batches[0]["index"])
        if steps == 1:
            return _unstack(stacks, advance_all(0, start))
        return _unstack(
            stacks, lax.fori_loop(0, steps if count is None else count, advance_all, start)
        )

    return _jit(
        train, spread, brief, (WHOLE, WHOLE, BY_STEP_AND_EXAMPLE, WHOLE, WHOLE), donate_argnums=0
    )


@functools.lru_cache(KEPT_PROGRAMS)
def scoring_program(forwards: tuple[Forward, ...], spread: Devices, brief: bool) -> Any:
    """(params, scalings, batch, images) -> (probabilities, losses) for each trial."""

    def score(params: tuple, scalings: tuple, batch: dict[str, Array], images: Array) -> tuple:
        chosen = images.at[batch["index"]].get(mode="promise_in_bounds")
        stacks = _stack_alike(forwards, params, scalings)
        results = [
            _over(
                functools.partial(forward.score, images=chosen, labels=batch["label"]), positions
            )(*stacked)
            for forward, (positions, stacked) in stacks.items()
        ]
        each = _unstack(stacks, results)
        return lax.all_gather(each, AXIS, tiled=True) if spread else each

    return _jit(score, spread, brief, (WHOLE, WHOLE, BY_EXAMPLE, WHOLE))


def spread(devices: Devices) -> Devices:
    """The programs' `spread`. All single devices share one traced program."""
    return devices if len(devices) > 1 else ()
