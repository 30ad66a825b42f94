"""Turn requested settings into checked trials, before any of them is trained."""

import functools
import hashlib
import inspect
import math
import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from cnnjax.architecture import build_network, check_classifier
from cnnjax.config import Config, DataConfig, validate
from cnnjax.data import Dataset, load_collection, split
from cnnjax.errors import CnnjaxError
from cnnjax.files import PACKAGE, digest
from cnnjax.network import Network
from cnnjax.tracking.location import redact
from cnnjax.tracking.records import Outcome, Result, name_of
from cnnjax.training.learner import epoch_shape, make_recipe
from cnnjax.training.runtime import memory_bytes
from cnnjax.training.step import Recipe

WHOLE_SWEEP = {"tracking", "halving", "hosts", "fresh"}
"""Settings that belong to the command, and do not change what a trial computes."""
WEIGHT_COPIES = 10
"""Weights, gradients, moments, the best epoch and a checkpoint, on the device and the host."""


@dataclass(frozen=True)
class Request:
    config: dict[str, Any]
    settings: dict[str, str]
    """The values of the keys that the sweep varies."""

    @property
    def name(self) -> str:
        return name_of(self.settings) or str(self.config["model"].get("name", "custom"))


@dataclass(frozen=True, eq=False)
class Trial:
    request: Request
    config: Config
    data: Dataset
    network: Network

    @functools.cached_property
    def logged_config(self) -> dict[str, Any]:
        config = self.config.model_dump(exclude=WHOLE_SWEEP)
        config["data"]["mirror"] = self.config.data.mirror and redact(self.config.data.mirror)
        return config

    @functools.cached_property
    def key(self) -> str:
        kinds: list[type] = [type(layer) for layer in self.network.layers]
        own_layers = [_source_hash(kind) for kind in kinds]
        # The data counts by its content, wherever that lies.
        config = self.logged_config | {
            "data": self.config.data.model_dump(exclude={"path", "mirror"})
        }
        return digest([config, self.data.fingerprint, code_hash(), own_layers])

    @functools.cached_property
    def recipe(self) -> Recipe:
        return make_recipe(self.config, self.network)

    @property
    def steps(self) -> int:
        return epoch_shape(self.config, self.data)[0]

    @property
    def batch_size(self) -> int:
        return epoch_shape(self.config, self.data)[1]

    @functools.cached_property
    def memory(self) -> int:
        """Roughly the bytes that training takes."""
        forward = self.recipe.forward
        activations = 4 * sum(map(math.prod, self.network.shapes)) + forward.cost.scratch_bytes
        at_once = self.recipe.chunking(self.batch_size)[1]
        return WEIGHT_COPIES * forward.cost.weight_bytes + 2 * at_once * activations

    @property
    def fixed_width(self) -> int | None:
        """How many devices share each batch, where the user has decided."""
        return jax.device_count() if jax.process_count() > 1 else self.config.train.devices

    def divides_among(self, devices: int) -> bool:
        """Spare places in a batch would enter batch norm's statistics."""
        return not self.network.mixes_examples or self.batch_size % devices == 0

    def result(self, outcome: Outcome, reason: str = "", **fields: Any) -> Result:
        return Result(self.request.name, self.request.settings, outcome, reason, **fields)


@functools.cache
def code_hash() -> str:
    code = hashlib.sha256()
    for path in sorted(PACKAGE.rglob("*.py")):
        code.update(path.read_bytes())
    return code.hexdigest()[:24]


@functools.cache
def _source_hash(kind: type) -> str:
    """Of the file that defines a user's layer. Without a file, its runs are never reused."""
    if kind.__module__.startswith("cnnjax."):
        return ""
    try:
        return hashlib.sha256(Path(inspect.getfile(kind)).read_bytes()).hexdigest()
    except (OSError, TypeError):
        return uuid.uuid4().hex


def _check_width(trial: Trial) -> None:
    if (width := trial.fixed_width or 1) > jax.device_count():
        raise CnnjaxError(f"train.devices={width}, but there are only {jax.device_count()}")
    if not trial.divides_among(width):
        raise CnnjaxError(f"with batch norm, {width} devices must divide train.batch_size")


def check(requests: list[Request], root: Path, arrays: Any = None) -> list[Trial | Result]:
    """A trial for each request or, where one is impossible, the reason."""

    @functools.cache
    def dataset(settings: str, shape: tuple[int, ...] | None) -> Dataset | CnnjaxError:
        config = DataConfig.model_validate_json(settings)
        try:
            return split(load_collection(config, shape, arrays), config)
        except CnnjaxError as error:
            return error

    def trial(request: Request) -> Trial:
        config = validate(request.config)
        if config.data.path:
            path = os.path.normpath(root / Path(config.data.path).expanduser())
            config = config.model_copy(
                update={"data": config.data.model_copy(update={"path": path})}
            )
        shape = config.data.shape or config.model.input
        data = dataset(config.data.model_dump_json(), tuple(shape) if shape else None)
        if isinstance(data, CnnjaxError):
            raise data
        network = build_network(config.model, data.shape, len(data.classes))
        check_classifier(network, len(data.classes))
        checked = Trial(request, config, data, network)
        needed, available = WEIGHT_COPIES * checked.recipe.forward.cost.weight_bytes, memory_bytes()
        if needed > available:
            raise CnnjaxError(
                f"training these weights takes about {needed / 1e9:,.0f} GB, and the device has "
                f"{available / 1e9:,.0f} GB; try a smaller data.shape or network"
            )
        if config.augment.shift >= min(data.shape[:2]):
            raise CnnjaxError(f"augment.shift={config.augment.shift} moves an image out of sight")
        _check_width(checked)
        return checked

    checked: list[Trial | Result] = []
    for request in requests:
        try:
            checked.append(trial(request))
        except CnnjaxError as error:
            checked.append(
                Result(request.name, request.settings, Outcome.INVALID, redact(str(error)))
            )
    return checked


def describe_faults(results: list[Result]) -> str:
    """Each distinct reason once, with the trials that it struck."""
    names: dict[str, list[str]] = {}
    for result in results:
        if result.outcome.is_fault:
            names.setdefault(result.reason, []).append(result.name)
    return "\n".join(
        reason if len(struck) == len(results) else f"{', '.join(struck)}: {reason}"
        for reason, struck in names.items()
    )
