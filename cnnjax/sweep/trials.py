"""A trial that has been checked, and the key under which its run is found again."""

import collections
import functools
import hashlib
import importlib.metadata
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax

from cnnjax.architecture import build_network, check_classifier
from cnnjax.config import Config, DataConfig, validate
from cnnjax.custom_layers import custom_layers, examine
from cnnjax.data import Dataset, load_collection, split
from cnnjax.data.standard import STANDARD
from cnnjax.errors import CnnjaxError
from cnnjax.files import PACKAGE, digest
from cnnjax.geometry import Shape
from cnnjax.gradcheck import rule_is_wrong
from cnnjax.inference.held_out import training_images
from cnnjax.network import Network
from cnnjax.platforms import Platform
from cnnjax.pretrained.transfer import Pretrained
from cnnjax.sweep.requests import Request
from cnnjax.tracking.location import redact
from cnnjax.tracking.records import Outcome, Result
from cnnjax.training.batches import epoch_shape
from cnnjax.training.checks import check_memory, check_trainable, training_bytes
from cnnjax.training.recipe import make_recipe
from cnnjax.training.step import Recipe

WHOLE_SWEEP = {"tracking", "halving", "compare", "hosts", "fresh"}
"""Settings that belong to the command, and do not change what a trial computes."""
SPLIT_FIELDS = {"val_fraction", "split_seed", "folds", "refit", "limit", "standardize"}
"""Data that differs only in these is read once."""
NOT_COMPUTING = {
    *("__init__", "__main__", "api", "cli", "comparison", "config", "errors", "files", "limits"),
    *("gradcheck", "processes", "recipes", "report", "statistics", "summary", "sweep", "tracking"),
    "text",
}
"""Parts of cnnjax that cannot change a trial's weights. A new part counts until it is listed."""
COMPUTING_PACKAGES = ("jax", "jaxlib", "optax")


@dataclass(frozen=True, eq=False)
class Trial:
    request: Request
    config: Config
    data: Dataset
    network: Network
    platform: Platform = field(default_factory=Platform.current)

    @functools.cached_property
    def logged_config(self) -> dict[str, Any]:
        config = self.config.model_dump(exclude=WHOLE_SWEEP)
        config["data"]["mirror"] = self.config.data.mirror and redact(self.config.data.mirror)
        return config

    @property
    def start(self) -> str | None:
        """A hash of the weights that it starts from."""
        return self.request.pretrained.fingerprint if self.request.pretrained else None

    @property
    def inputs(self) -> tuple:
        """Equal for trials whose programs read the same array of images, or of features."""
        body = self.recipe.body
        return id(self.data), body and (body, self.start or self.config.seed)

    @functools.cached_property
    def key(self) -> str:
        # Data and weights count by their content, wherever that lies.
        config = self.logged_config | {
            "data": self.config.data.model_dump(exclude={"path", "mirror"}),
            "model": self.config.model.model_dump(exclude={"weights"}),
        }
        own_code = examine(self.network, self.config.train.gradients)
        return digest([config, self.data.fingerprint, self.start, code_hash(), own_code])

    @functools.cached_property
    def recipe(self) -> Recipe:
        return make_recipe(self.config, self.network, self.platform, len(self.data.images))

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
        return training_bytes(self.recipe, self.batch_size)

    @property
    def fixed_replicas(self) -> int | None:
        """How many devices train it, data parallel, where the user has decided."""
        return jax.device_count() if jax.process_count() > 1 else self.config.train.devices

    def divides_among(self, devices: int) -> bool:
        """Spare places in a batch would enter batch norm's statistics."""
        return not self.network.mixes_examples or self.batch_size % devices == 0

    def result(self, outcome: Outcome, reason: str = "", **fields: Any) -> Result:
        request, metric = self.request, self.config.train.metric
        return Result(request.name, request.settings, outcome, reason, metric=metric, **fields)


@functools.cache
def code_hash(package: Path = PACKAGE) -> str:
    """Of the code that computes, ours and JAX's."""
    code = hashlib.sha256(str(list(map(importlib.metadata.version, COMPUTING_PACKAGES))).encode())
    for path in sorted(package.rglob("*.py")):
        if path.relative_to(package).with_suffix("").parts[0] not in NOT_COMPUTING:
            code.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return code.hexdigest()[:24]


class Checker:
    """Makes a trial of each request, and reads each data set once. `arrays` is data from Python."""

    def __init__(self, root: Path, arrays: Any = None, platform: Platform | None = None) -> None:
        self.root, self.arrays, self.platform = root, arrays, platform or Platform.current()
        self.loaded: dict[tuple, Any] = {}
        self.checked: dict[Request, Trial | Result] = {}

    def check(self, request: Request) -> Trial | Result:
        """The trial or, where it is impossible, the reason."""
        if request not in self.checked:
            try:
                self.checked[request] = self._trial(request)
            except CnnjaxError as error:
                fault = Outcome.INVALID, redact(str(error))
                self.checked[request] = Result(request.name, request.settings, *fault)
        return self.checked[request]

    def _once(self, key: tuple, load: Callable[[], Any]) -> Any:
        if key not in self.loaded:
            try:
                self.loaded[key] = load()
            except CnnjaxError as error:
                self.loaded[key] = error
        if isinstance(self.loaded[key], CnnjaxError):
            raise self.loaded[key]
        return self.loaded[key]

    def _dataset(self, config: Config, start: Pretrained | None) -> Dataset:
        data, shape = config.data, config.image_shape
        source = data.model_dump_json(exclude=SPLIT_FIELDS), shape
        if source not in self.loaded and (known := shape or _standard_shape(data)):
            # Before anything is resized or written. More classes could only make it larger.
            check_memory(config, build_network(config.model, known, 2))
        collection = self._once(source, lambda: load_collection(data, shape, self.arrays))
        fold = config.seed % (data.folds or 1)
        seen = ()
        if start:
            seen = self._once((source, start), lambda: training_images(start.model, collection))
        whole = data.model_dump_json(), shape, fold, seen
        return self._once(whole, lambda: split(collection, data, fold, seen))

    def _trial(self, request: Request) -> Trial:
        config = validate(request.config).rooted(self.root)
        data = self._dataset(config, request.pretrained)
        network = build_network(config.model, data.shape, len(data.classes))
        check_classifier(network, len(data.classes))
        if request.pretrained:
            request.pretrained.params_for(network, data.classes)
        check_trainable(config, network, data)
        trial = Trial(request, config, data, network, self.platform)
        if (replicas := trial.fixed_replicas or 1) > jax.device_count():
            raise CnnjaxError(f"train.devices={replicas}, but there are only {jax.device_count()}")
        if not trial.divides_among(replicas):
            raise CnnjaxError(f"with batch norm, {replicas} devices must divide train.batch_size")
        if config.halving.after and not len(data.val):
            raise CnnjaxError("halving needs validation images, and data.refit leaves none")
        examine(network, config.train.gradients)
        return trial


def _standard_shape(data: DataConfig) -> Shape | None:
    return STANDARD[data.source].shape if data.source in STANDARD and not data.path else None


def check(
    requests: list[Request], root: Path, arrays: Any = None, platform: Platform | None = None
) -> list[Trial | Result]:
    return list(map(Checker(root, arrays, platform).check, requests))


def datasets(trials: list[Trial]) -> list[Dataset]:
    return list(dict.fromkeys(trial.data for trial in trials))


def doubts(trials: list[Trial]) -> list[str]:
    """What can be trained, but is probably not what the user meant."""
    found = [doubt for data in datasets(trials) for doubt in data.doubts]
    found += [
        f"The delta rule of {name} disagrees with jax.grad; `cnnjax gradcheck` says where."
        for trial in trials
        if trial.config.train.gradients == "delta"
        for name, layer, shape in custom_layers(trial.network)
        if rule_is_wrong(layer, shape)
    ]
    if any(own.config.train.freeze != "none" and not own.start for own in trials):
        found.append("train.freeze without model.weights keeps those layers as they were drawn.")
    for key in sorted({key for trial in trials for key in trial.request.settings}):
        networks = collections.defaultdict(set)
        for trial in trials:
            networks[trial.request.settings.get(key)].add(trial.network)
        first, *others = networks.values()
        if key.startswith("model.") and others and all(other == first for other in others):
            found.append(f"{key} changes nothing: every value gives the same network.")
    return list(dict.fromkeys(found))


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
