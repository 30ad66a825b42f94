"""Arrays and programs on one device, or on several that share each batch."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cnnjax.execution.runtime import compiler_options

Devices = tuple[Any, ...]
AXIS = "examples"
WHOLE = PartitionSpec()
BY_EXAMPLE = PartitionSpec(AXIS)
BY_STEP_AND_EXAMPLE = PartitionSpec(None, AXIS)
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


def spread(devices: Devices) -> Devices:
    """The devices that share a batch. It is empty for one, so all lone devices share a trace."""
    return devices if len(devices) > 1 else ()


def sum_over(axis: str, tree: Any) -> Any:
    """`lax.psum` of one joined vector, since CPU devices wait for each other once an array."""
    joined, separate = ravel_pytree(tree)
    return separate(lax.psum(joined, axis))


def jit_over(spread: Devices, function: Callable, specs: tuple, brief: bool, **options: Any) -> Any:
    """`specs` says how each argument is divided among the devices."""
    if spread:
        mesh = Mesh(np.array(spread), AXIS)
        function = jax.shard_map(
            function, mesh=mesh, in_specs=specs, out_specs=WHOLE, check_vma=False
        )
    chosen = compiler_options(brief, on_every_device=len(spread) == jax.device_count())
    return jax.jit(function, compiler_options=chosen, **options)
