"""Turn requested settings into checked trials, before any of them is trained."""

import collections
import functools
import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from cnnjax.architecture import build_network, check_classifier
from cnnjax.config import Config, DataConfig, validate
from cnnjax.custom_layers import custom_layers, examine
from cnnjax.data import Dataset, load_collection, split
from cnnjax.errors import CnnjaxError
from cnnjax.execution.runtime import memory_bytes
from cnnjax.files import PACKAGE, absolute, digest
from cnnjax.gradcheck import rule_is_wrong
from cnnjax.network import Network
from cnnjax.tracking.location import redact
from cnnjax.tracking.records import Outcome, Result, name_of
from cnnjax.training.learner import epoch_shape, make_recipe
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
        # The data counts by its content, wherever that lies.
        config = self.logged_config | {
            "data": self.config.data.model_dump(exclude={"path", "mirror"})
        }
        own_code = examine(self.network, self.config.train.gradients)
        return digest([config, self.data.fingerprint, code_hash(), own_code])

    @functools.cached_property
    def recipe(self) -> Recipe:
        return make_recipe(self.config, self.network)

    @property
    def steps(self) -> int:
        return epoch_shape(self.config, self.data)[0]

    @property
    def batch_size(self) -> int:
        return epoch_shape(self.config, self.data)[1]

    @property
    def examples(self) -> int:
        """In all its epochs."""
        return self.steps * self.batch_size * self.config.train.epochs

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


def _check(trial: Trial) -> None:
    config, data = trial.config, trial.data
    check_classifier(trial.network, len(data.classes))
    needed, available = WEIGHT_COPIES * trial.recipe.forward.cost.weight_bytes, memory_bytes()
    if needed > available:
        raise CnnjaxError(
            f"training these weights takes about {needed / 1e9:,.0f} GB, and the device has "
            f"{available / 1e9:,.0f} GB; try a smaller data.shape or network"
        )
    if config.augment.shift >= min(data.shape[:2]):
        raise CnnjaxError(f"augment.shift={config.augment.shift} moves an image out of sight")
    if (width := trial.fixed_width or 1) > jax.device_count():
        raise CnnjaxError(f"train.devices={width}, but there are only {jax.device_count()}")
    if not trial.divides_among(width):
        raise CnnjaxError(f"with batch norm, {width} devices must divide train.batch_size")
    examine(trial.network, config.train.gradients)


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
            path = str(absolute(config.data.path, root))
            moved = config.data.model_copy(update={"path": path})
            config = config.model_copy(update={"data": moved})
        data = dataset(config.data.model_dump_json(), config.image_shape)
        if isinstance(data, CnnjaxError):
            raise data
        network = build_network(config.model, data.shape, len(data.classes))
        _check(checked := Trial(request, config, data, network))
        return checked

    checked: list[Trial | Result] = []
    for request in requests:
        try:
            checked.append(trial(request))
        except CnnjaxError as error:
            reason = redact(str(error))
            checked.append(Result(request.name, request.settings, Outcome.INVALID, reason))
    return checked


def doubts(trials: list[Trial]) -> list[str]:
    """What can be trained, but is probably not what the user meant."""
    found = [
        f"The delta rule of {name} disagrees with jax.grad; `cnnjax gradcheck` says where."
        for trial in trials
        if trial.config.train.gradients == "delta"
        for name, layer, shape in custom_layers(trial.network)
        if rule_is_wrong(layer, shape)
    ]
    for key in {key for trial in trials for key in trial.request.settings}:
        networks = collections.defaultdict(set)
        for trial in trials:
            networks[trial.request.settings.get(key)].add(trial.network)
        first, *others = networks.values()
        if key.startswith("model.") and others and all(other == first for other in others):
            found.append(f"{key} changes nothing: every value gives the same network.")
    return sorted(set(found))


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
