"""Every setting, with its type, range and default. The shell and Python share these."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from cnnjax.errors import CnnjaxError, check_choice, unknown
from cnnjax.files import CONF

Count = Annotated[int, Field(ge=1)]
Size = Annotated[int, Field(ge=0)]
Amount = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Share = Annotated[float, Field(gt=0, lt=1)]
Seed = Annotated[int, Field(ge=0)]
T = TypeVar("T")
Several = Annotated[list[T], BeforeValidator(lambda v: [v] if isinstance(v, int | str) else v)]
ImageShape = Annotated[list[Count], Field(min_length=3, max_length=3)]

GROUPS = {"data": "source", "model": "name", "optimizer": "name"}
"""The sections that have presets in conf/, and the field that holds the preset's name."""
DEFAULT_PRESETS = {"data": "mnist5k", "model": "one_conv", "optimizer": "adam"}


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


class DataConfig(Section):
    source: Literal[
        "mnist5k", "mnist", "fashion_mnist", "cifar10", "tfds", "idx", "folder", "npz", "arrays"
    ] = "mnist5k"
    name: str | None = None
    path: str | None = None
    mirror: str | None = None
    shape: ImageShape | None = None
    classes: Count | None = None
    val_fraction: Share = 0.1
    test_fraction: Share = 0.1
    split: Literal["stratified", "last"] = "stratified"
    split_seed: Seed = 0
    standardize: bool = True
    resident_mb: Amount | None = None


class ModelConfig(Section):
    """The layers check their own geometry, so the fields that they receive are loosely typed."""

    name: str = "custom"
    channels: Several[Count] | None = None
    convs: Size | None = None
    hidden: Several[Count] | None = None
    stack: list[dict[str, Any]] | None = None
    window: Any = None
    stride: Any = None
    padding: Any = None
    activation: str | None = None
    pool: Any = None
    pool_window: Any = None
    pool_stride: Any = None
    pool_padding: Any = None
    local: bool = False
    norm: bool = False
    dropout: Fraction | None = None
    init: str | None = None
    layers: dict[str, dict[str, Any]] = {}
    input: ImageShape | None = None
    imports: Several[str] = []


class TrainConfig(Section):
    epochs: Count = 10
    batch_size: Count = 32
    gradients: Literal["autodiff", "delta"] = "autodiff"
    lowering: Literal["auto", "lax", "cpu", "gpu"] = "auto"
    precision: Literal["float32", "bf16"] = "float32"
    loss: Literal["cross_entropy", "quadratic"] = "cross_entropy"
    label_smoothing: Fraction = 0.0
    patience: Count | None = None
    min_weight_change: Amount | None = None
    devices: Count | None = None


class OptimizerConfig(Section):
    name: Literal["sgd", "adam", "adamw", "muon"] = "adam"
    lr: Amount = 0.003
    rest_lr: Amount = 0.003
    momentum: Fraction = 0.9
    beta2: Fraction = 0.999
    nesterov: bool = False
    weight_decay: Amount = 0.0
    schedule: Literal["constant", "cosine", "linear", "one_cycle"] = "cosine"
    warmup: Fraction = 0.0


class AugmentConfig(Section):
    shift: Size = 0
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0
    zoom: Fraction = 0.0
    fill: Literal["black", "reflect"] = "black"
    flip: Literal[False, True, "alternate"] = False
    cutout: Size = 0
    neighbours: bool = False
    test_flip: bool = False
    test_shift: bool = False


class HalvingConfig(Section):
    after: Several[Count] = []
    keep: Share = 0.5


class TrackingConfig(Section):
    uri: str | None = None
    experiment: Annotated[str, Field(min_length=1)] = "cnnjax"
    name: str | None = None
    enabled: bool = True
    retry_seconds: Amount = 120.0


class HostsConfig(Section):
    coordinator: str | None = None
    count: Count = 1
    index: Size = 0


class Config(Section):
    seed: Seed = 0
    fresh: bool = False
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    augment: AugmentConfig = AugmentConfig()
    halving: HalvingConfig = HalvingConfig()
    tracking: TrackingConfig = TrackingConfig()
    hosts: HostsConfig = HostsConfig()

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """What images are resized to, if they do not keep their own shape."""
        shape = self.data.shape or self.model.input
        return tuple(shape) if shape else None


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


class Loader(yaml.SafeLoader):
    """Reads 1e-5 as a number, as Hydra does."""


Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]+[eE][-+]?\d+$"), None
)


def presets(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def read_preset(group: str, name: str) -> dict[str, Any]:
    """A preset by name, or a user's own file by its path."""
    if not (own := is_yaml(name)):
        if group == "data" and name not in presets(group) and Path(name).expanduser().exists():
            source = "npz" if name.lower().endswith(".npz") else "folder"
            raise CnnjaxError(f"data names a kind of source: give data={source} data.path={name}")
        check_choice(group, name, presets(group))
    path = Path(name).expanduser() if own else CONF / group / f"{name}.yaml"
    try:
        tree = yaml.load(path.read_bytes(), Loader)
    except (OSError, yaml.YAMLError) as error:
        raise CnnjaxError(f"cannot read the {group} file {name}: {error}") from None
    if not isinstance(tree, dict) or isinstance(tree.get("layers"), list):
        raise CnnjaxError(f"{name} must hold keys of '{group}'; a list of layers goes in 'stack'")
    return {"name": path.stem} | tree if group == "model" else tree


def full_key(key: str) -> str:
    """`epochs` as `train.epochs`: a field's bare name serves where only one section has it."""
    if key in KEYS or key in GROUPS or key.startswith(LAYER_KEYS):
        return key
    if key == "experiment":
        raise CnnjaxError("experiments run from the shell; MLflow's is 'tracking.experiment'")
    matches = [known for known in KEYS if known.rpartition(".")[2] == key]
    if len(matches) > 1:
        raise CnnjaxError(f"'{key}' could be {' or '.join(matches)}; give the dotted key")
    if not matches:
        raise unknown("key", key, KEYS)
    return matches[0]


def compose(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Presets, then dotted keys over them: for Python what Hydra does for the shell."""
    values = {full_key(key): value for key, value in settings.items()}
    tree: dict[str, Any] = {}
    for group, default in DEFAULT_PRESETS.items():
        preset = values.pop(group, default)
        tree[group] = dict(preset) if isinstance(preset, Mapping) else read_preset(group, preset)
    for key, value in values.items():
        *sections, field = key.split(".")
        node = tree
        for section in sections:
            node[section] = node = dict(node.get(section, {}))
        node[field] = value
    return tree
