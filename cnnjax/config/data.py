"""The settings under `data`."""

from typing import Annotated, Literal

from pydantic import Field

from cnnjax.config.fields import Amount, Count, ImageShape, Section, Seed, Share


class DataConfig(Section):
    source: Literal[
        "mnist5k",
        "mnist",
        "fashion_mnist",
        "cifar10",
        "tfds",
        "idx",
        "folder",
        "csv",
        "npz",
        "arrays",
    ] = "mnist5k"
    name: str | None = None
    path: str | None = None
    mirror: str | None = None
    shape: ImageShape | None = None
    fit: Literal["stretch", "crop", "pad"] = "stretch"
    classes: Count | None = None
    val_fraction: Share = 0.1
    test_fraction: Share = 0.1
    split: Literal["stratified", "last"] = "stratified"
    split_seed: Seed = 0
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    refit: bool = False
    limit: Count | None = None
    standardize: bool = True
    resident_mb: Amount | None = None
