"""A cnnjax network's description as channels-last PyTorch modules."""

from typing import Any

import torch
from torch import Tensor, nn

from experiments.benchmark.timing import Work

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LAYOUT = torch.channels_last


class L2Pool(nn.AvgPool2d):
    def forward(self, x: Tensor) -> Tensor:
        return (super().forward(x * x) + 1e-12).sqrt()


class Flatten(nn.Module):
    """In the order H, W, C, which costs no copy in the channels-last layout."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1) if x.ndim == 4 else x


class Blur(nn.Module):
    def __init__(self, stride: Any) -> None:
        super().__init__()
        self.stride, taps = stride, torch.tensor([1.0, 2, 1])
        self.register_buffer("kernel", torch.outer(taps, taps) / 16)

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.kernel.expand(x.shape[1], 1, 3, 3)
        padded = nn.functional.pad(x, [1] * 4, "reflect")
        return nn.functional.conv2d(padded, kernel, stride=self.stride, groups=x.shape[1])


class Residual(nn.Module):
    def __init__(self, layer: Work) -> None:
        super().__init__()
        self.body, self.shortcut = _chain(layer["body"]), _chain(layer["shortcut"])

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).add_(self.shortcut(x))


def _padding(layer: Work) -> Any:
    """Each side's. With a stride, `same` then has the right size, though not the same alignment."""
    if layer["padding"] in ("same", "half"):
        gaps = layer.get("dilation", (1, 1))
        return [(size - 1) * gap // 2 for size, gap in zip(layer["window"], gaps, strict=True)]
    return 0 if layer["padding"] == "valid" else layer["padding"]


def _modules(layer: Work) -> list[nn.Module]:
    geometry = [layer["window"], layer["stride"], _padding(layer)] if "window" in layer else []
    match layer["type"], layer.get("kind"):
        case "conv", _:
            fields = (layer[field] for field in ("dilation", "groups", "bias"))
            return [nn.LazyConv2d(layer["filters"], *geometry, *fields)]
        case "dense", _:
            return [Flatten(), nn.LazyLinear(layer["units"], layer["bias"])]
        case "activation", "relu":
            return [nn.ReLU(inplace=True)]
        case "dropout", _:
            return [nn.Dropout(layer["rate"])]
        case "norm", _:
            return [nn.LazyBatchNorm2d()]
        case "residual", _:
            return [Residual(layer)]
        case "global_pool", kind:
            return [nn.AdaptiveMaxPool2d(1) if kind == "max" else nn.AdaptiveAvgPool2d(1)]
        case "blur_pool", _:
            return [nn.MaxPool2d(layer["window"], 1, geometry[2]), Blur(layer["stride"])]
        case "pool", "max":
            rounds_up = layer["padding"] == "same" and layer["window"] == layer["stride"]
            return [nn.MaxPool2d(*geometry, ceil_mode=rounds_up)]
        case "pool", "l2":
            return [L2Pool(*geometry, divisor_override=1)]
        case "pool", "avg":
            return [nn.AvgPool2d(*geometry, count_include_pad=False)]
    raise ValueError(f"the peer has no {layer}")


def _chain(layers: list[Work]) -> nn.Sequential:
    modules: list[nn.Module] = []
    for module in (module for layer in layers for module in _modules(layer)):
        # A ReLU costs less after a max pool than before it.
        swap = isinstance(module, nn.MaxPool2d) and modules and isinstance(modules[-1], nn.ReLU)
        modules.insert(len(modules) - bool(swap), module)
    return nn.Sequential(*modules)


def build(network: Work) -> nn.Module:
    net = _chain(network["layers"])
    net(torch.zeros(2, *network["input_shape"]).permute(0, 3, 1, 2))
    return net.to(DEVICE, memory_format=LAYOUT)
