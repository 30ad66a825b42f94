"""The settings under `model`."""

from typing import Any

from cnnjax.config.fields import Count, Fraction, ImageShape, Section, Several, Size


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
