"""One training step, beside PyTorch's."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

from cnnjax.data.surveying import Survey
from cnnjax.recipes import from_scratch
from experiments.benchmark.timing import Work, compare, jax_side, torch_side
from experiments.benchmark.workloads import CIFAR, DIGITS, ON_GPU, grid_workload, workload

OTHER_SHAPES: dict[str, tuple[tuple[int, int, int], int, dict[str, Any]]] = {
    "one_conv, batch 7": (DIGITS, 7, {}),
    "two_conv, batch 10": (DIGITS, 10, {"model": "two_conv"}),
    "two_conv, batch 1,024": (DIGITS, 1024, {"model": "two_conv"}),
    "64×48 colour, stride 2, 3×3/2 pooling": (
        (64, 48, 3),
        50,
        {"model": "two_conv", "stride": 2, "window": 3, "pool_window": 3, "pool_stride": 2},
    ),
    "37×53, 7×7 windows, L2 pooling": (
        (37, 53, 1),
        96,
        {"model": "two_conv", "window": 7, "pool": "l2"},
    ),
    "12 convolutions, batch norm": (
        CIFAR,
        64,
        {"model": "vgg_small", "channels": [16, 32, 64], "convs": 4, "norm": True, "hidden": []},
    ),
    "224×224, four stages": (
        (224, 224, 3),
        16,
        {"model": "vgg_small", "channels": [16, 32, 64, 128], "convs": 1, "hidden": []},
    ),
    "alexnet": ((227, 227, 3), 32, {"model": "alexnet"}),
}
VGG = {"model": "vgg_small", "hidden": []}
UNIT: list[dict[str, Any]] = [{"type": "norm"}, {"type": "activation"}]
CONV = {"type": "conv", "padding": "half", "bias": False}
SEPARABLE = [CONV | {"filters": 32}, *UNIT]
for channels, stride in (32, 1), (64, 2), (128, 2):
    SEPARABLE += [CONV | {"filters": channels, "groups": channels, "stride": stride}, *UNIT]
    SEPARABLE += [CONV | {"filters": 2 * channels, "window": 1}, *UNIT]
SEPARABLE += [{"type": "global_pool"}, {"type": "dense"}]
LAYERS: dict[str, tuple[tuple[int, int, int], int, dict[str, Any]]] = {
    "global average pooling": (CIFAR, 64, VGG | {"head": "avg"}),
    "global max pooling": (CIFAR, 64, VGG | {"head": "max"}),
    "blur pooling": (CIFAR, 64, VGG | {"pool": "blur"}),
    "convolutions as pools": (CIFAR, 64, VGG | {"pool": "conv"}),
    "dilation 2": (CIFAR, 64, VGG | {"dilation": 2}),
    "4 groups": (CIFAR, 64, VGG | {f"model.layers.conv{n}.groups": 4 for n in (2, 3, 4)}),
    "residual stages": (CIFAR, 64, VGG | {"residual": True}),
    "depthwise separable": (CIFAR, 64, {"model": {"stack": SEPARABLE}}),
    "resnet18, 96×128": ((96, 128, 3), 32, {"model": "resnet18"}),
}


def compare_steps(title: str, work: Work, options: Namespace) -> None:
    slower = work if ON_GPU else work | {"steps": max(1, work["steps"] // 6)}
    sides: dict[str, Callable[[], float]] = {
        "cnnjax": lambda: jax_side("cnnjax_steps", work).value,
        "PyTorch": lambda: torch_side("time_steps", work).value,
    }
    if options.plain:
        sides["plain JAX"] = lambda: jax_side("plain_steps", slower).value
    if ON_GPU or options.compile:
        sides["compiled PyTorch"] = lambda: torch_side("time_steps", work | {"compile": True}).value
    compare(title, sides, options.rounds)


def steps(options: Namespace) -> None:
    for name in "one_conv", "lenet5", "two_conv", "vgg_small":
        work = workload(CIFAR if name == "vgg_small" else DIGITS, 128, {"model": name})
        compare_steps(f"step of {name}", work, options)
    if ON_GPU:
        compare_steps("step of the grid", grid_workload(), options)


def shapes(options: Namespace) -> None:
    for title, (shape, batch, model) in OTHER_SHAPES.items():
        compare_steps(f"step of {title}", workload(shape, batch, model), options)


def layers(options: Namespace) -> None:
    for title, (shape, batch, model) in LAYERS.items():
        compare_steps(f"step of {title}", workload(shape, batch, model), options)


def adam(options: Namespace) -> None:
    for name in "one_conv", "lenet5", "two_conv":
        work = workload(DIGITS, 32, {"model": name}) | {"optimizer": "adam"}
        compare_steps(f"step of {name}, Adam at batch 32", work, options)


def photo(options: Namespace) -> None:
    recipe = from_scratch(Survey(1768, 6, (192, 256), True, False), 1768, None)
    model = {key: value for key, value in recipe.items() if key.startswith("model")}
    work = workload(tuple(recipe["data.shape"]), recipe["train.batch_size"], model)
    compare_steps("step of the photo default's network", work, options)
