"""A CPU device that stays on one core.

JAX's own CPU devices share one pool of threads, which moves every trial's arrays between the
cores' caches. When there is a trial for every core, a private client on each is a fifth faster.
JAX has no public way to make one, so this is the only use of jaxlib's, and it may fail.
"""

import contextlib
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from cnnjax.execution.runtime import compiler_options, cpu_count


def own_cores() -> list[int]:
    """The cores to pin trials to. There are none where the user or a quota has other plans."""
    if not hasattr(os, "sched_setaffinity") or jax.process_count() > 1:
        return []
    cores = sorted(os.sched_getaffinity(0))
    return cores if len(cores) == cpu_count() and jax.device_count() in (1, len(cores)) else []


def pin_thread(core: int) -> None:
    os.sched_setaffinity(0, {core})


@functools.cache
def device_on(core: int) -> Any:
    """None if this jaxlib makes its clients some other way."""
    compiler_options()  # starts the compiler's shared threads from here, unpinned
    # A client sizes its pool from the thread that makes it, and the pool inherits its core.
    with (
        contextlib.suppress(ImportError, AttributeError, TypeError, RuntimeError),
        ThreadPoolExecutor(1, initializer=pin_thread, initargs=(core,)) as thread,
    ):
        from jaxlib import xla_client

        client = thread.submit(xla_client.make_cpu_client, asynchronous=False, num_devices=1)
        return client.result().devices()[0]
    return None
