"""JAX's process-wide settings and compiler options. Importing this changes none of them."""

import contextlib
import functools
import os
import warnings
from typing import Any

import jax
import psutil
from jax.errors import JaxRuntimeError

from cnnjax.files import cache_folder

COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {
        # JAX 0.10 would otherwise remove the barriers that keep the lowering's loops vectorised.
        "xla_disable_hlo_passes": "cse_barrier_expander",
        "xla_backend_optimization_level": 1,  # the same speed, compiled sooner
        "xla_cpu_parallel_codegen_split_count": 1,  # the cores are busy with other trials
    },
    "gpu": {
        # These three let different networks in one program overlap.
        "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
        "xla_gpu_graph_min_graph_size": 1,
        "xla_gpu_enable_command_buffer": (
            "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,WHILE,DYNAMIC_SLICE_FUSION"
        ),
        "xla_gpu_enable_triton_gemm": False,  # the same speed in a fifth of the compile time
        "xla_gpu_exclude_nondeterministic_ops": True,
        "xla_gpu_autotune_level": 0,  # timing kernels would pick different ones from run to run
    },
}
MOST_CPU_DEVICES = 64


def cpu_count() -> int:
    """The cores that this process may use, given its affinity and any container's quota."""
    import joblib  # it changes the environment, which importing cnnjax must not

    return joblib.cpu_count()


def prepare(cpu_devices: int | None = None) -> None:
    """Ask for a CPU device for each core and a compilation cache, unless the user has chosen."""
    # Without this, an installed libtpu asks a cloud metadata server where it is.
    if not os.environ.get("TPU_WORKER_ID"):
        os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
    flagged = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not flagged and jax.config.values["jax_num_cpu_devices"] < 0:
        count = cpu_devices or min(cpu_count(), MOST_CPU_DEVICES)
        with contextlib.suppress(RuntimeError):  # too late once JAX has computed something
            jax.config.update("jax_num_cpu_devices", count)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        # Another thread, or a kill, may leave an entry half written. JAX then compiles afresh.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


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
def compiler_options(brief: bool = False, on_every_device: bool = False) -> dict[str, Any]:
    """`brief` is for a program that will run for less time than it takes to compile."""
    options = dict(COMPILER_OPTIONS.get(jax.default_backend(), {}))
    if jax.default_backend() == "cpu" and brief:
        # Where JAX still has its older code generator, that compiles in under half the time.
        options["xla_cpu_use_fusion_emitters"] = False
    if jax.default_backend() == "cpu" and on_every_device:
        options["xla_disable_hlo_passes"] += ",cpu-parallel-task-assigner"  # no core is free
    return accepted(options)


def memory_bytes() -> int:
    """What one device can hold."""
    statistics = jax.local_devices()[0].memory_stats()
    return statistics["bytes_limit"] if statistics else psutil.virtual_memory().total


def out_of_memory(error: BaseException) -> bool:
    text = str(error).lower()
    exhausted = "resource_exhausted" in text or "out of memory" in text
    return isinstance(error, MemoryError) or (isinstance(error, JaxRuntimeError) and exhausted)
