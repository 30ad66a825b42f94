"""JAX's process-wide settings and compiler options. Importing this changes none of them."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

import jax
from jax.errors import JaxRuntimeError
from jax.experimental.xla_metadata import set_xla_metadata

from cnnjax import limits
from cnnjax.execution.compile_cache import use_compile_cache
from cnnjax.platforms import Platform

MOST_CPU_DEVICES = 64


def cpu_count() -> int:
    """The cores that this process may use, given its affinity and any container's quota."""
    import joblib  # it changes the environment, which importing cnnjax must not

    return joblib.cpu_count()


def prepare(cpu_devices: int | None = None) -> None:
    """Ask for a CPU device for each core and a compilation cache, unless the user has chosen."""
    # JAX would take most of a GPU at once, and leave none for a second command.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    flagged = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not flagged and jax.config.values["jax_num_cpu_devices"] < 0:
        count = cpu_devices or min(cpu_count(), MOST_CPU_DEVICES)
        with contextlib.suppress(RuntimeError):  # too late once JAX has computed something
            jax.config.update("jax_num_cpu_devices", count)
    use_compile_cache()


def accepted(options: dict[str, Any]) -> dict[str, Any]:
    """Those of the options that this version of XLA knows."""

    def compiles(chosen: dict[str, Any]) -> bool:
        try:
            jax.jit(lambda: None).lower().compile(chosen)
        except (JaxRuntimeError, ValueError):
            return False
        return True

    return options if compiles(options) else {k: v for k, v in options.items() if compiles({k: v})}


@functools.cache
def compiler_options(
    brief: bool = False, on_every_device: bool = False, platform: Platform | None = None
) -> dict[str, Any]:
    """`brief` is for a program that will run for less time than it takes to compile."""
    platform = platform or Platform.current()
    options = _usual_options(platform).copy()
    if platform.is_host and brief:
        # Where JAX still has its older code generator, that compiles in under half the time.
        options |= accepted({"xla_cpu_use_fusion_emitters": False})
    if platform.is_host and on_every_device:
        options["xla_disable_hlo_passes"] += ",cpu-parallel-task-assigner"  # no core is free
    return options


@functools.cache
def _usual_options(platform: Platform) -> dict[str, Any]:
    return accepted(dict(platform.compiler_options))


def as_one_kernel(function: Callable) -> Callable:
    """For a CPU, whose compiler spends 10 ms on every kernel, however little it computes.

    The function runs on one thread, and may hold no barrier and no matrix product. It must use
    every argument, or JAX 0.10 aborts the process.
    """

    def marked(*arguments: Any) -> Any:
        (first, *rest), tree = jax.tree.flatten(jax.jit(function)(*arguments))
        # A mark on a result goes to the call that made it.
        first = set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false")
        return jax.tree.unflatten(tree, [first, *rest])

    return marked


def memory_bytes() -> int:
    """What one device can hold."""
    statistics = jax.local_devices()[0].memory_stats()
    return statistics["bytes_limit"] if statistics else limits.memory_bytes()


def out_of_memory(error: BaseException) -> bool:
    text = str(error).lower()
    exhausted = "resource_exhausted" in text or "out of memory" in text
    return isinstance(error, MemoryError) or (isinstance(error, JaxRuntimeError) and exhausted)
