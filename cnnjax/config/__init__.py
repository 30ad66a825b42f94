"""Every setting, with its type, range and default. The shell and Python share these."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from cnnjax.config.compare import CompareConfig
from cnnjax.config.data import DataConfig
from cnnjax.config.fields import Section, Seed
from cnnjax.config.model import ModelConfig
from cnnjax.config.sweep import HalvingConfig, HostsConfig, TrackingConfig
from cnnjax.config.training import AugmentConfig, OptimizerConfig, TrainConfig
from cnnjax.errors import CnnjaxError, unknown
from cnnjax.files import absolute

GROUPS = {"data": "source", "model": "name", "optimizer": "name"}
"""The sections that have presets in conf/, and the field that holds the preset's name."""
DEFAULT_PRESETS = {"data": "mnist5k", "model": "one_conv", "optimizer": "adam"}
STUDIES = ("experiment", "variant")
"""The groups whose files set keys of any section. A variant goes over its experiment."""


class Config(Section):
    seed: Seed = 0
    fresh: bool = False
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    augment: AugmentConfig = AugmentConfig()
    halving: HalvingConfig = HalvingConfig()
    compare: CompareConfig = CompareConfig()
    tracking: TrackingConfig = TrackingConfig()
    hosts: HostsConfig = HostsConfig()

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """What images are resized to, if they do not keep their own shape."""
        shape = self.data.shape or self.model.input
        return tuple(shape) if shape else None

    def rooted(self, root: Path) -> "Config":
        """With the data's path taken from where the command was typed."""
        if not self.data.path:
            return self
        data = self.data.model_copy(update={"path": str(absolute(self.data.path, root))})
        return self.model_copy(update={"data": data})


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        nested = isinstance(value, Mapping) and value
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


DEFAULTS = Config().model_dump()
KEYS = list(flatten(DEFAULTS))
LAYER_KEYS = "model.layers."
"""Keys that start with this name one field of one layer."""


def validate(tree: Mapping[str, Any]) -> Config:
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        fault = error.errors()[0]
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        raise unknown("key", key, KEYS)
    if fault["type"] == "literal_error":
        section, field = fault["loc"][:2]
        choices = type(getattr(Config(), str(section))).model_fields[str(field)].annotation
        raise unknown(key, fault["input"], [str(choice) for choice in get_args(choices)])
    raise CnnjaxError(f"{key}={fault['input']!r}: {fault['msg'].lower()}")
