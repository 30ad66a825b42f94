"""python -m experiments.gpu.counts [PROGRAM ...]

Compile cnnjax's training programs for an H100, on a machine that has none. It needs jax[cuda12].
Nothing runs, so these are counts and not times.
"""

import argparse
from collections.abc import Sequence
from typing import Any

import jax
from jax.experimental import topologies

from cnnjax.config.presets import presets
from cnnjax.platforms import GPU
from cnnjax.training.programs import training_program
from experiments.benchmark.workloads import CIFAR, DIGITS, GRID
from experiments.gpu.hlo import step_kernels
from experiments.gpu.trials import Settings, crossed, learners

H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 7 }
runtime_version { major: 12 minor: 8 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  device_memory_size: 84929347584  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
}
"""
SGD = {"optimizer": "sgd", "schedule": "constant", "batch_size": 128}
PHOTO = (224, 224, 3)
SHAPES = {"airbench": CIFAR, "vgg_small": CIFAR, "alexnet": (227, 227, 3)}
SHAPES |= {"resnet18": PHOTO, "resnet50": PHOTO}
AUGMENT = {"shift": 2, "rotate": 10, "zoom": 0.1, "flip": True, "cutout": 4}
PROGRAMS: dict[str, tuple[Sequence[int], list[Settings]]] = {
    **{name: (SHAPES.get(name, DIGITS), [{"model": name}]) for name in presets("model")},
    "grid": (DIGITS, crossed(**GRID)),
    "seeds": (DIGITS, crossed(model=["two_conv"], seed=range(16))),
    "vgg_seeds": (CIFAR, crossed(model=["vgg_small"], seed=range(4))),
    "bf16": (CIFAR, [{"model": "vgg_small", "precision": "bf16"}]),
    "muon": (DIGITS, [{"model": "two_conv", "optimizer": "muon"}]),
    "augment": (DIGITS, [AUGMENT]),
    "delta_seeds": (DIGITS, crossed(model=["lenet5"], gradients=["delta"], seed=range(4))),
}


def compile_for_h100(shape: Sequence[int], trials: list[Settings], lowering: str) -> Any:
    """The program that `cnnjax train` runs for these trials, over an epoch of several steps."""
    group = learners([SGD | {"lowering": lowering} | own for own in trials], shape, 512, GPU)
    (device,) = topologies.get_topology_desc(
        platform="cuda", target_config=H100, topology="1x1x1"
    ).devices
    there = jax.sharding.SingleDeviceSharding(device)
    by_trial = [(own.state, own.hyper, own.batches(1)) for own in group]
    arguments = jax.tree.map(
        lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=there),
        (*zip(*by_trial, strict=True), group[0].data.images, None),
    )
    program = training_program(tuple(own.recipe for own in group), (), False)
    # Jitted again, since it came with this machine's compiler options.
    lowered = jax.jit(program.__wrapped__, donate_argnums=0).lower(*arguments)
    return lowered.compile(dict(GPU.compiler_options))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help=f"any of {', '.join(PROGRAMS)}; by default all")
    parser.add_argument("--lowering", choices=["gpu", "lax"], default="gpu")
    parser.add_argument("--list", action="store_true", help="also print every kernel")
    options = parser.parse_args()
    if unknown := set(options.programs) - set(PROGRAMS):
        parser.error(f"unknown program: {', '.join(unknown)}")
    jax.config.update("jax_platforms", "cpu")
    print("| Program | Kernels in a step | MB written | Scratch MB | Grouped convolutions |")
    print("|---|---|---|---|---|")
    for name in options.programs or PROGRAMS:
        compiled = compile_for_h100(*PROGRAMS[name], options.lowering)
        kernels = step_kernels(compiled.as_text())
        written = sum(kernel.written_bytes for kernel in kernels) / 1e6
        scratch = compiled.memory_analysis().temp_size_in_bytes / 1e6
        grouped = sum(kernel.is_grouped_convolution for kernel in kernels)
        if options.list:
            print(*kernels, sep="\n")
        cells = f"`{name}`", f"{len(kernels):,}", f"{written:,.0f}", f"{scratch:,.0f}", grouped
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
