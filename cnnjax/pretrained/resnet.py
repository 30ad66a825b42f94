"""A ResNet in timm's and torchvision's layout, as a cnnjax model."""

import importlib.util
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from cnnjax.architecture import build_network
from cnnjax.config import ModelConfig
from cnnjax.data import Preparation
from cnnjax.errors import CnnjaxError, blaming
from cnnjax.execution.forward import Scaling
from cnnjax.geometry import dimensions
from cnnjax.inference.model import Model
from cnnjax.network import Network, Params
from cnnjax.pretrained.hub import CONFIG

Tensors = dict[str, np.ndarray]
PLAIN = re.compile(r"([a-z]+_)?resne(t|xt)\d+(_\d+|_\d+x\d+d)?")
"""Other variants, such as resnetblur50, may hold the same tensors and compute something else."""
WRAPPERS = re.compile(r"^((module|_orig_mod|model)\.)+")
"""What DataParallel, torch.compile and Lightning put before each tensor's name."""
IMAGENET = {
    "input_size": [3, 224, 224],
    "interpolation": "bilinear",
    "crop_pct": 0.875,
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
}
"""For a file without a config."""
TORCH_KEYS = {"w": "weight", "scale": "weight", "b": "bias"}
TORCH_KEYS |= {"mean": "running_mean", "variance": "running_var"}


def read_resnet(path: Path) -> Model:
    beside = path.with_name(CONFIG)
    with blaming(str(path)):
        try:
            config = json.loads(beside.read_bytes()) if beside.is_file() else {}
            tensors = {WRAPPERS.sub("", name): array for name, array in load_file(path).items()}
        except (SafetensorError, ValueError, AttributeError) as error:  # a type that NumPy lacks
            raise CnnjaxError(f"it or its {CONFIG} cannot be read ({error})") from None
        if not isinstance(config, dict):  # another program's file
            config = {}
        if not PLAIN.fullmatch(architecture := config.get("architecture", "resnet18")):
            raise CnnjaxError(f"{architecture} is not a plain ResNet or ResNeXt")
        settings, count = IMAGENET | config.get("pretrained_cfg", {}), len(_get(tensors, "fc.bias"))
        channels, height, width = settings["input_size"]
        design, modules = _design(tensors)
        network = build_network(design, (height, width, channels), count)
        params = _params(network, tensors, modules)
    scaling = Scaling(*(255 * np.array(settings[key], "f4") for key in ("mean", "std")))
    fit = "crop", None, settings["interpolation"], settings["crop_pct"]
    names = config.get("label_names") or _imagenet_classes()
    classes = tuple(names if len(names) == count else map(str, range(count)))
    return Model(network, params, classes, scaling, preparation=Preparation((), *fit))


def _imagenet_classes() -> list[str]:
    """Their WordNet ids, as ImageNet's folders are named. Importing TFDS would take seconds."""
    tfds = importlib.util.find_spec("tensorflow_datasets")
    folder = Path(str(tfds and tfds.origin)).parent
    return (folder / "datasets" / "imagenet2012" / "labels.txt").read_text().split()


def _get(tensors: Tensors, name: str) -> np.ndarray:
    if name not in tensors:
        raise CnnjaxError(f"it is neither a cnnjax checkpoint nor a ResNet, since it lacks {name}")
    return tensors[name]


def _numbered(tensors: Tensors, pattern: str, first: int) -> Iterator[str]:
    names = (pattern.format(number) for number in itertools.count(first))
    return itertools.takewhile(lambda name: any(key.startswith(name) for key in tensors), names)


def _design(tensors: Tensors) -> tuple[ModelConfig, list[str]]:
    """The settings that give these tensors' network, and PyTorch's modules as they run."""
    stages = [list(_numbered(tensors, s + "{}.", 0)) for s in _numbered(tensors, "layer{}.", 1)]
    bottleneck = "layer1.0.conv3.weight" in tensors
    modules = ["conv1", "bn1"]
    convs: list[dict[str, Any]] = [{"filters": len(_get(tensors, "conv1.weight"))}]
    for block in itertools.chain(*stages):
        for number in range(1, 3 + bottleneck):
            modules += [f"{block}conv{number}", f"{block}bn{number}"]
            filters, seen = _get(tensors, f"{block}conv{number}.weight").shape[:2]
            convs.append({"filters": filters, "groups": max(1, convs[-1]["filters"] // seen)})
        if f"{block}downsample.0.weight" in tensors:
            modules += [f"{block}downsample.0", f"{block}downsample.1"]
    _get(tensors, "layer1.0.conv1.weight")
    design = ModelConfig(
        channels=[1] * len(stages),
        blocks=list(map(len, stages)),
        bottleneck=bottleneck,
        layers={f"conv{number}": fields for number, fields in enumerate(convs, 1)},
    )
    return design, [*modules, "fc"]


def _params(network: Network, tensors: Tensors, modules: list[str]) -> Params:
    unused = {name for name in tensors if not name.endswith("num_batches_tracked")}
    params: Params = {}
    for (name, shapes), module in zip(network.weight_shapes.items(), modules, strict=False):
        params[name] = {}
        for key, shape in shapes.items():
            tensor = _get(tensors, source := f"{module}.{TORCH_KEYS[key]}")
            array = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
            if array.shape != shape:
                raise CnnjaxError(
                    f"{source} is {dimensions(array.shape)} where a ResNet has {dimensions(shape)}"
                )
            params[name][key] = np.ascontiguousarray(array, "f4")
            unused.discard(source)
    if unused:
        raise CnnjaxError(f"a plain ResNet has no {min(unused)}")
    return params
