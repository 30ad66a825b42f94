"""A trained network with all that using it takes: weights, class names and preprocessing."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cnnjax.config import AugmentConfig, Config
from cnnjax.custom_layers import check_unchanged, probe
from cnnjax.data import Dataset, Preparation, as_images, image_blocks
from cnnjax.errors import CnnjaxError, whole_number
from cnnjax.execution.forward import Forward, Scaling
from cnnjax.execution.scoring import Scorer
from cnnjax.files import write_atomically
from cnnjax.geometry import Shape
from cnnjax.inference import checkpoint
from cnnjax.lowerings import resolve
from cnnjax.network import Network, Params

PORTION_BYTES = 128 << 20
RECORD = "images/"
VIEW_FIELDS = {"test_flip", "test_shift", "fill"}


class Classifier:
    """What a model and an ensemble share."""

    classes: tuple[str, ...]

    @property
    def members(self) -> Sequence["Model"]:
        raise NotImplementedError

    def probabilities(self, images: Any) -> np.ndarray:
        """(N, classes), for image files or arrays, which are prepared as in training."""
        total: Any = 0.0
        for how in dict.fromkeys(model.preparation for model in self.members):
            alike = [model for model in self.members if model.preparation == how]
            sums = [
                sum(model.probabilities_at(part, np.arange(len(part))) for model in alike)
                for part in _portions(image_blocks(images, how), how.shape)
            ]
            total += np.concatenate(sums)
        return np.asarray(total) / len(self.members)

    def predict(self, images: Any) -> list[str]:
        """Each image's class name."""
        return [self.classes[best] for best in self.probabilities(images).argmax(1)]

    def top(self, images: Any, k: int = 5) -> list[list[tuple[str, float]]]:
        """Each image's `k` likeliest classes, with their probabilities."""
        k, probabilities = whole_number("top", k), self.probabilities(images)
        return [
            [(self.classes[c], float(row[c])) for c in np.argsort(-row, kind="stable")[:k]]
            for row in probabilities
        ]


@dataclass(frozen=True, eq=False)
class Model(Classifier):
    network: Network = field(repr=False)
    params: Params = field(repr=False)
    classes: tuple[str, ...]
    scaling: Scaling = field(repr=False)
    loss: str = "cross_entropy"
    augment: AugmentConfig = field(default_factory=AugmentConfig, repr=False)
    origin: dict[str, Any] = field(default_factory=dict, repr=False)
    """A hash of the training data and, from format 1, how it was split and where it lay."""
    preparation: Preparation = field(default=Preparation(()), repr=False)
    """Its shape is always the network's."""
    record: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    """Hashes of each split's images, so that evaluation can keep to held-out ones."""

    def __post_init__(self) -> None:
        vars(self).update(preparation=replace(self.preparation, shape=self.network.input_shape))

    @classmethod
    def trained_on(
        cls, data: Dataset, network: Network, params: Params, scaling: Scaling, config: Config
    ) -> "Model":
        loss, augment, source = config.train.loss, config.augment, data.collection
        known = {"content": source.fingerprint}, source.preparation, data.record
        return cls(network, params, data.classes, scaling, loss, augment, *known)

    @property
    def members(self) -> Sequence["Model"]:
        return [self]

    def pixels(self, images: Any) -> np.ndarray:
        """Image files or arrays, prepared as in training: uint8 (N, H, W, C)."""
        return as_images(images, self.preparation)

    def inputs(self, images: Any) -> np.ndarray:
        """Image files or arrays as the float32 batch that `cnnjax.apply` takes."""
        return np.asarray((self.pixels(images) - self.scaling.mean) / self.scaling.std, "f4")

    def probabilities_at(self, pixels: np.ndarray, index: np.ndarray) -> np.ndarray:
        """For `pixels[index]`, uint8 of the network's shape, read a block at a time."""
        if not len(index):
            return np.zeros((0, len(self.classes)), "f4")
        forward = Forward(self.network, resolve("auto"), loss=self.loss, augment=self.augment)
        scorer = Scorer([forward], [self.scaling], tuple(jax.local_devices()[:1]), len(index))
        return scorer.score([self.params], pixels, index, np.zeros_like(index))[0].probabilities

    def contents(self) -> tuple[checkpoint.Arrays, dict[str, Any]]:
        arrays = {
            f"{name}.{key}": array
            for name, weights in self.params.items()
            for key, array in weights.items()
        }
        arrays |= {f"input/{key}": array for key, array in self.scaling._asdict().items()}
        arrays |= {RECORD + name: hashes for name, hashes in self.record.items()}
        views = self.augment.model_dump(include=VIEW_FIELDS)
        description = {"classes": self.classes, "loss": self.loss, "views": views}
        description["preparation"] = asdict(self.preparation)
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
        preparation = Preparation.from_description({"shape": (), **description["preparation"]})
        record = {
            key.removeprefix(RECORD): a for key, a in arrays.items() if key.startswith(RECORD)
        }
        return cls(
            network, params, tuple(classes), scaling, loss, views, origin, preparation, record
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        arrays, description = self.contents()
        if probes := probe(self.network, self.params):
            description["probes"] = probes
        write_atomically(Path(path), checkpoint.encode(arrays, description))

    @classmethod
    def read(cls, path: Path) -> "Model":
        arrays, description = checkpoint.decode(path.read_bytes(), path)
        try:
            model = cls.from_contents(arrays, description)
        except CnnjaxError as error:
            # A file never decides what code runs, so the user has to name the module.
            raise CnnjaxError(f"{error} (in the shell: --import NAME)") from None
        check_unchanged(model.network, model.params, description.get("probes", {}))
        return model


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
class Ensemble(Classifier):
    """Models that vote by averaging their probabilities."""

    models: Sequence[Model]

    def __post_init__(self) -> None:
        vars(self).update(classes=self.models[0].classes)
        if any(model.classes != self.classes for model in self.models):
            raise CnnjaxError("these models have different classes, so they cannot be averaged")

    @property
    def members(self) -> Sequence[Model]:
        return self.models
