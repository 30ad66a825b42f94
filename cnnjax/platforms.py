"""What differs between a CPU, a GPU and a TPU, as one value."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Platform:
    """The defaults are an accelerator's."""

    name: str
    lowering: str = "lax"
    fuses_trials: bool = True
    """It needs many small networks at once to be busy, where a CPU core needs one."""
    is_host: bool = False
    """Its devices are the host's cores, and share the host's memory."""
    loops_convolutions: bool = True
    """XLA's own convolution is as fast inside a compiled loop as outside it."""
    least_data_parallel_work: float = 2e9
    """A device's part of a step, in multiply-adds, must be worth exchanging the gradients for."""
    multiply_adds_per_call: float = math.inf
    """A call's length is how soon a progress bar moves or Ctrl-C is noticed."""
    resident_bytes: int | None = None
    """Larger data is streamed. None allows a quarter of the device's memory."""
    scoring_images: int = 4096
    """The most images in one call of evaluation."""
    compiler_options: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @staticmethod
    def current() -> "Platform":
        import jax

        name = jax.default_backend()
        return PLATFORMS.get(name) or dataclasses.replace(TPU, name=name)


CPU = Platform(
    "cpu",
    lowering="cpu",
    fuses_trials=False,
    is_host=True,
    loops_convolutions=False,
    least_data_parallel_work=3e6,
    multiply_adds_per_call=1e10,
    resident_bytes=256 << 20,
    scoring_images=512,
    compiler_options={
        # JAX 0.10 would otherwise remove the barriers that keep the lowering's loops vectorised.
        "xla_disable_hlo_passes": "cse_barrier_expander",
        "xla_backend_optimization_level": 1,  # the same speed, compiled sooner
        "xla_cpu_prefer_vector_width": 512,  # with AVX-512, a step with Adam is a tenth faster
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # less for the cache
        "xla_cpu_parallel_codegen_split_count": 1,  # the cores are busy with other trials
    },
)
GPU = Platform(
    "gpu",
    lowering="gpu",
    compiler_options={
        # These three let different networks in one program overlap.
        "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
        "xla_gpu_graph_min_graph_size": 1,
        "xla_gpu_enable_command_buffer": (
            "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,WHILE,DYNAMIC_SLICE_FUSION"
        ),
        "xla_gpu_enable_triton_gemm": False,  # the same speed in a fifth of the compile time
        "xla_gpu_exclude_nondeterministic_ops": True,
    },
)
TPU = Platform("tpu")  # its compiler does best with plain `lax`
PLATFORMS = {platform.name: platform for platform in (CPU, GPU, TPU)}
