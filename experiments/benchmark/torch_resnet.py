"""What a PyTorch user does with photographs: ImageNet's ResNet-18, frozen or fine-tuned."""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn

from experiments.benchmark.timing import Work
from experiments.benchmark.torch_layers import DEVICE, LAYOUT

MEAN, STD = (torch.tensor(v, device=DEVICE) for v in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
HEIGHT, WIDTH, BATCH = 192, 256, 32


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool, groups: int) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        basic = [(inputs, width, 3, stride, 1), (width, width, 3, 1, 1)]
        narrow = [
            (inputs, width, 1),
            (width, width, 3, stride, 1, 1, groups),
            (width, self.outputs, 1),
        ]
        self.units = []
        for number, geometry in enumerate(narrow if bottleneck else basic, 1):
            self.add_module(f"conv{number}", conv := nn.Conv2d(*geometry, bias=False))
            self.add_module(f"bn{number}", norm := nn.BatchNorm2d(geometry[1]))
            self.units.append((conv, norm))
        projection = (
            nn.Conv2d(inputs, self.outputs, 1, stride, bias=False),
            nn.BatchNorm2d(self.outputs),
        )
        self.downsample = nn.Sequential(
            *projection if (inputs, stride) != (self.outputs, 1) else ()
        )

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for number, (conv, norm) in enumerate(self.units):
            y = norm(conv(y.relu_() if number else y))
        return (y + self.downsample(x)).relu_()


class ResNet(nn.Sequential):
    """With torchvision's names."""

    def __init__(
        self,
        blocks: list[int],
        bottleneck: bool,
        groups: int = 1,
        classes: int = 1000,
        width: int = 64,
    ) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width)
        self.pool, self.act, channels = nn.MaxPool2d(3, 2, 1), nn.ReLU(True), width
        for stage, count in enumerate(blocks):
            self.add_module(f"layer{stage + 1}", layer := nn.Sequential())
            for number in range(count):
                stride = 2 if stage and not number else 1
                layer.append(block := Block(channels, width << stage, stride, bottleneck, groups))
                channels = block.outputs
        self.mean, self.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
        self.fc: nn.Module = nn.Linear(channels, classes)


def _inputs(pixels: Tensor) -> Tensor:
    return ((pixels / 255 - MEAN) / STD).permute(0, 3, 1, 2)


@torch.no_grad()
def _outputs(net: nn.Module, pixels: Tensor) -> Tensor:
    return torch.cat([net.eval()(_inputs(part)) for part in pixels.split(BATCH)])


def transfer(work: Work) -> float:
    """The test accuracy. Frozen, a new head gets 30 epochs on features; else all gets 5."""
    table = Path(work["table"])
    torch.manual_seed(0)
    rows = list(csv.DictReader(table.read_text().splitlines()))
    pictures = (Image.open(table.parent / row["path"]).convert("RGB") for row in rows)
    x = torch.tensor(np.array([own.resize((WIDTH, HEIGHT)) for own in pictures]), device=DEVICE)
    y = torch.tensor(
        np.unique([row["label"] for row in rows], return_inverse=True)[1], device=DEVICE
    )
    splits = np.array([row["split"] for row in rows])
    train, test = (torch.tensor(np.flatnonzero(splits == name)) for name in ("train", "test"))
    body, head = ResNet([2, 2, 2, 2], False), nn.Linear(512, int(y.max()) + 1, device=DEVICE)
    body.load_state_dict(load_file(work["weights"]))
    body.fc = nn.Identity()
    body.to(DEVICE, memory_format=LAYOUT)
    features, epochs = (_outputs(body, x), 30) if work["frozen"] else (None, 5)
    groups = [(head, 1e-2), *([] if work["frozen"] else [(body, 1e-3)])]
    optimizer = torch.optim.AdamW([{"params": net.parameters()} for net, _ in groups], fused=True)
    steps, rates = epochs * len(train.split(BATCH)), [rate for _, rate in groups]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rates, steps, pct_start=0.15)
    for index in (i for _ in range(epochs) for i in train[torch.randperm(len(train))].split(BATCH)):
        if features is None:
            mirrored = torch.rand(len(index), 1, 1, 1, device=DEVICE) < 0.5
            seen = body.train()(_inputs(torch.where(mirrored, x[index].flip(2), x[index])))
        else:
            seen = features[index]
        optimizer.zero_grad()
        nn.functional.cross_entropy(head(seen), y[index]).backward()
        optimizer.step()
        schedule.step()
    seen = _outputs(body, x[test]) if features is None else features[test]
    return (head(seen).argmax(1) == y[test]).float().mean().item()


if __name__ == "__main__":
    print(json.dumps(transfer(json.load(sys.stdin))))
