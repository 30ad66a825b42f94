"""PyTorch doing the same work, tuned: channels-last, a fused optimizer, data on the device, ReLU
after max pooling, and on a GPU CUDA graphs with a stream for each trial. It imports nothing of JAX.
"""

import copy
import csv
import gzip
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from experiments.benchmark.timing import Work, seconds_per_call
from experiments.benchmark.torch_layers import DEVICE, build

torch.backends.cudnn.benchmark = True
torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")  # as JAX's default


def nchw(images: Tensor) -> Tensor:
    """The data is kept as NHWC, so this view is already channels-last."""
    return images.permute(0, 3, 1, 2)


def optimizer_for(net: nn.Module, work: Work) -> Any:
    if work.get("optimizer") == "adam":
        return torch.optim.Adam(
            net.parameters(), work["lr"], fused=True, capturable=DEVICE == "cuda"
        )
    return torch.optim.SGD(net.parameters(), work["lr"], 0.9, fused=True)


class Trainer:
    def __init__(self, network: Work, images: Tensor, labels: Tensor, work: Work) -> None:
        self.net, self.images, self.labels = build(network), images, labels
        self.optimizer = optimizer_for(self.net, work)
        self.index = torch.zeros(work["batch"], dtype=torch.long, device=DEVICE)
        self.loss: Callable[[], Tensor] = self._loss
        if work.get("compile"):
            torch._dynamo.config.recompile_limit = 64
            self.loss = torch.compile(self._loss, dynamic=False)
        if DEVICE == "cuda":
            self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                for _ in range(3):
                    self._step()
            torch.cuda.synchronize()
            with torch.cuda.graph(self.graph, stream=self.stream):
                self._step()

    def _loss(self) -> Tensor:
        logits = self.net(nchw(self.images.index_select(0, self.index)))
        return nn.functional.cross_entropy(logits, self.labels[self.index])

    def _step(self) -> None:
        self.optimizer.zero_grad()
        self.loss().backward()
        self.optimizer.step()

    def step(self, index: Tensor) -> None:
        if DEVICE == "cpu":
            self.index = index
            self._step()
            return
        with torch.cuda.stream(self.stream):
            self.index.copy_(index)
            self.graph.replay()


def run_epoch(trainers: list[Trainer], batches: Tensor, rates: list[float] | None = None) -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    for step, index in enumerate(batches):
        for trainer in trainers:
            if rates:
                trainer.optimizer.param_groups[0]["lr"] = rates[step]
            trainer.step(index)
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def time_steps(work: Work) -> float:
    count = work["steps"] * work["batch"]
    images = torch.randn(count, *work["networks"][0]["input_shape"], device=DEVICE)
    labels = torch.randint(10, (count,), device=DEVICE)
    trainers = [Trainer(network, images, labels, work) for network in work["networks"]]
    batches = torch.randperm(count, device=DEVICE).view(work["steps"], -1)
    return seconds_per_call(lambda: run_epoch(trainers, batches)) / work["steps"]


def _scaled(digits: Tensor) -> Tensor:
    return digits.view(-1, 28, 28, 1).float().sub_(33.3).div_(78.6)


def read_mnist(folder: str, split: str) -> tuple[Tensor, Tensor]:
    def read(name: str, header: int) -> Tensor:
        content = gzip.decompress(Path(folder, f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header), device=DEVICE)

    return _scaled(read("images-idx3", 16)), read("labels-idx1", 8).long()


@torch.inference_mode()
def accuracy(net: nn.Module, images: Tensor, labels: Tensor) -> float:
    size = 256 if DEVICE == "cpu" else 4096
    predictions = torch.cat([net(nchw(part)).argmax(1) for part in images.split(size)])
    return (predictions == labels).float().mean().item()


SPLITS = ("train", "val", "test")
DATA: dict[str, tuple[Tensor, Tensor]] = {}


def train_networks(work: Work, networks: list[Work]) -> list[float]:
    """Validate after each epoch, and test the best one, as cnnjax does."""
    images, labels = DATA["train"]
    trainers = [Trainer(network, images, labels, work) for network in networks]
    best, steps = [(0.0, own.net) for own in trainers], len(labels) // work["batch"]
    for epoch in range(work["epochs"]):
        order = torch.randperm(len(labels), device=DEVICE)[: steps * work["batch"]]
        progress = (epoch + np.arange(steps) / steps) / work["epochs"]
        run_epoch(trainers, order.view(steps, -1), _rates(work, progress))
        for position, trainer in enumerate(trainers):
            if (score := accuracy(trainer.net, *DATA["val"])) > best[position][0]:
                best[position] = score, copy.deepcopy(trainer.net)
    return [accuracy(net, *DATA["test"]) for _, net in best]


def _rates(work: Work, progress: np.ndarray) -> list[float] | None:
    """A linear warm-up, then a cosine; or None for a constant rate."""
    if not (warmup := work.get("warmup")):
        return None
    falling = (1 + np.cos(np.pi * (progress - warmup) / (1 - warmup))) / 2
    return (work["lr"] * np.where(progress < warmup, progress / warmup, falling)).tolist()


def _read_splits(work: Work) -> dict[str, tuple[Tensor, Tensor]]:
    if "npz" in work:
        arrays = {name: torch.tensor(a, device=DEVICE) for name, a in np.load(work["npz"]).items()}
        return {s: (_scaled(arrays[f"x_{s}"]), arrays[f"y_{s}"].long()) for s in SPLITS}
    images, labels = read_mnist(work["mnist"], "train")
    held, test = len(labels) // 10, read_mnist(work["mnist"], "t10k")
    parts = (images[held:], labels[held:]), (images[:held], labels[:held]), test
    return dict(zip(SPLITS, parts, strict=True))


def train_grid(work: Work) -> float:
    if work.get("processes"):
        torch.set_num_threads(1)
    DATA.update(_read_splits(work))
    if DEVICE == "cuda":
        return max(train_networks(work, work["networks"]))
    jobs = [(work, [network]) for network in work["networks"]]
    if not work.get("processes"):
        return max(train_networks(*job)[0] for job in jobs)
    torch.optim.SGD([torch.zeros(1)])  # its lazy imports happen once, before the fork
    with multiprocessing.get_context("fork").Pool(work["processes"]) as pool:
        return max(pool.starmap(train_networks, jobs, chunksize=1))[0]


def one_cycle_epoch(work: Work) -> tuple[float, float]:
    """The seconds that one epoch of one-cycle Adam on MNIST takes, and its test accuracy."""
    images, labels = read_mnist(work["mnist"], "train")
    net, batches = build(work["networks"][0]), torch.randperm(len(labels)).split(work["batch"])
    optimizer = torch.optim.Adam(net.parameters(), betas=tuple(work["betas"]), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, work["lr"], len(batches), cycle_momentum=False
    )
    started = time.perf_counter()
    for index in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(nchw(images[index])), labels[index]).backward()
        optimizer.step()
        schedule.step()
    seconds = time.perf_counter() - started
    return seconds, accuracy(net.eval(), *read_mnist(work["mnist"], "t10k"))


def predict(work: Work) -> None:
    from PIL import Image

    files = sorted(map(str, Path(work["folder"]).rglob("*.jpg")))

    class Files(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return len(files)

        def __getitem__(self, row: int) -> Any:
            return np.array(Image.open(files[row]).convert("RGB"))

    net = build(work["networks"][0]).eval()
    with torch.inference_mode(), open(os.devnull, "w") as out:  # noqa: PTH123
        loader = torch.utils.data.DataLoader(Files(), 256, num_workers=os.cpu_count() or 1)
        scores = torch.cat([net(nchw(x.to(DEVICE) / 255)).softmax(1) for x in loader]).max(1)
        csv.writer(out).writerows(zip(files, scores[1].tolist(), scores[0].tolist(), strict=True))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](json.load(sys.stdin))))
