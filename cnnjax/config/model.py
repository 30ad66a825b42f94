"""The settings under `model`."""

import contextlib
import json
from typing import Any, Literal

from pydantic import model_validator

from cnnjax.config.fields import Count, Fraction, ImageShape, Section, Several, Size

AS_WRITTEN = ("name", "weights", "stack", "layers", "imports")


def plain_value(value: Any) -> Any:
    """A word in lower case, and a number or a flag without its quotes."""
    if isinstance(value, list):
        return [plain_value(item) for item in value]
    if isinstance(value, str):
        value = value.strip().lower()
        with contextlib.suppress(ValueError):
            value = json.loads(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


class ModelConfig(Section):
    """The layers check their own geometry, so the fields that they receive are loosely typed."""

    name: str = "custom"
    channels: Several[Count] | None = None
    convs: Size | None = None
    hidden: Several[Count] | None = None
    blocks: Several[Count] | None = None
    bottleneck: bool = False
    residual: bool | None = None
    head: Literal["flatten", "avg", "max"] | None = None
    weights: str | None = None
    stack: list[dict[str, Any]] | None = None
    window: Any = None
    stride: Any = None
    padding: Any = None
    dilation: Any = None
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

    @model_validator(mode="before")
    @classmethod
    def as_meant(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        lower = {plain_value(key): value for key, value in given.items()}
        return {key: v if key in AS_WRITTEN else plain_value(v) for key, v in lower.items()}
