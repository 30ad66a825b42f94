"""The settings under `train`, `optimizer` and `augment`."""

from typing import Annotated, Literal

from pydantic import Field

from cnnjax.config.fields import Amount, Count, Fraction, Section, Size


class TrainConfig(Section):
    epochs: Count = 10
    batch_size: Count = 32
    gradients: Literal["autodiff", "delta"] = "autodiff"
    lowering: Literal["auto", "lax", "cpu", "gpu"] = "auto"
    precision: Literal["float32", "bf16"] = "float32"
    loss: Literal["cross_entropy", "quadratic"] = "cross_entropy"
    metric: Literal["accuracy", "balanced_accuracy"] = "accuracy"
    class_weights: Literal["none", "balanced"] = "none"
    freeze: str = "none"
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
