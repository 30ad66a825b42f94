"""A trained network with all that using it takes: weights, class names and preprocessing."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cnnjax.config import AugmentConfig
from cnnjax.data import as_images, image_blocks
from cnnjax.errors import CnnjaxError
from cnnjax.files import write_atomically
from cnnjax.geometry import Shape
from cnnjax.lowerings import resolve
from cnnjax.network import Network, Params
from cnnjax.training import checkpoint
from cnnjax.training.feed import Feed
from cnnjax.training.forward import Forward, Scaling
from cnnjax.training.scoring import Scorer

PORTION_BYTES = 128 << 20
VIEW_FIELDS = {"test_flip", "test_shift", "fill"}


@dataclass(frozen=True, eq=False)
class Model:
    network: Network
    params: Params = field(repr=False)
    classes: tuple[str, ...]
    scaling: Scaling
    loss: str = "cross_entropy"
    augment: AugmentConfig = field(default_factory=AugmentConfig, repr=False)
    origin: dict[str, Any] = field(default_factory=dict, repr=False)
    """The training data's `Dataset.origin`, so that evaluation can keep to held-out images."""

    def inputs(self, images: Any) -> np.ndarray:
        """Image files or arrays as the float32 batch that `cnnjax.apply` takes."""
        pixels = as_images(images, self.network.input_shape)
        return np.asarray((pixels - self.scaling.mean) / self.scaling.std, "f4")

    def probabilities(self, images: Any) -> np.ndarray:
        """(N, classes), for image files or arrays, which are prepared as in training."""
        return Ensemble([self]).probabilities(images)

    def probabilities_at(self, pixels: np.ndarray, index: np.ndarray) -> np.ndarray:
        """For `pixels[index]`, uint8 of the network's shape, read a block at a time."""
        if not len(index):
            return np.zeros((0, len(self.classes)), "f4")
        forward = Forward(self.network, resolve("auto"), loss=self.loss, augment=self.augment)
        feed = Feed(pixels, tuple(jax.local_devices()[:1]), resident_mb=0)
        scorer = Scorer([forward], [self.scaling], feed, len(index))
        return scorer.score([self.params], index, np.zeros_like(index))[0].probabilities

    def predict(self, images: Any) -> list[str]:
        """Each image's class name."""
        return [self.classes[best] for best in self.probabilities(images).argmax(1)]

    def contents(self) -> tuple[checkpoint.Arrays, dict[str, Any]]:
        arrays = {
            f"{name}.{key}": array
            for name, weights in self.params.items()
            for key, array in weights.items()
        }
        arrays |= {f"input/{key}": array for key, array in self.scaling._asdict().items()}
        views = self.augment.model_dump(include=VIEW_FIELDS)
        description = {"classes": self.classes, "loss": self.loss, "views": views}
        return arrays, {"network": self.network.describe(), **description, "origin": self.origin}

    @classmethod
    def from_contents(cls, arrays: checkpoint.Arrays, description: dict[str, Any]) -> "Model":
        network = Network.from_description(description["network"])
        params = {
            name: {key: arrays[f"{name}.{key}"] for key in shapes}
            for name, shapes in network.weight_shapes.items()
        }
        scaling = Scaling(arrays["input/mean"], arrays["input/std"])
        views = AugmentConfig(**description["views"])
        classes, loss, origin = (description[key] for key in ("classes", "loss", "origin"))
        return cls(network, params, tuple(classes), scaling, loss, views, origin)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_atomically(Path(path), checkpoint.encode(*self.contents()))

    @classmethod
    def read(cls, path: Path) -> "Model":
        contents = checkpoint.decode(path.read_bytes(), path)
        try:
            return cls.from_contents(*contents)
        except CnnjaxError as error:
            # A file never decides what code runs, so the user has to name the module.
            hint = "For a layer of your own, import its module first (in the shell: --import NAME)"
            raise CnnjaxError(f"{path}: {error}. {hint}") from None


def _portions(blocks: Iterator[np.ndarray], shape: Shape) -> Iterator[np.ndarray]:
    """The images in a few large arrays, so that any number of files fits in memory."""
    nothing = np.zeros((0, *shape), np.uint8)
    held, size = [nothing], 0
    for block in blocks:
        held.append(block)
        if (size := size + block.nbytes) > PORTION_BYTES:
            yield np.concatenate(held)
            held, size = [nothing], 0
    yield np.concatenate(held)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Models that vote by averaging their probabilities."""

    models: Sequence[Model]

    def __post_init__(self) -> None:
        if any(model.classes != self.classes for model in self.models):
            raise CnnjaxError("these models have different classes, so they cannot be averaged")

    @property
    def classes(self) -> tuple[str, ...]:
        return self.models[0].classes

    def probabilities(self, images: Any) -> np.ndarray:
        total: Any = 0.0
        for shape in dict.fromkeys(model.network.input_shape for model in self.models):
            alike = [model for model in self.models if model.network.input_shape == shape]
            total += np.concatenate(
                [
                    np.sum(
                        [model.probabilities_at(part, np.arange(len(part))) for model in alike], 0
                    )
                    for part in _portions(image_blocks(images, shape), shape)
                ]
            )
        return np.asarray(total) / len(self.models)

    def predict(self, images: Any) -> list[str]:
        return [self.classes[best] for best in self.probabilities(images).argmax(1)]
