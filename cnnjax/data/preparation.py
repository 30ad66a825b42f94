"""How a picture becomes a network's uint8 input. A checkpoint keeps it."""

from dataclasses import dataclass
from typing import Any

from cnnjax.geometry import Shape

Scale = tuple[float, float]
"""The values that become black and white."""


@dataclass(frozen=True)
class Preparation:
    shape: Shape
    fit: str = "stretch"
    """`stretch`, `crop` or `pad`, as in `data.fit`."""
    scale: Scale | None = None
    """For whatever is deeper than 8 bits. Without one, the usual range of its type applies."""
    resample: str = "bilinear"
    crop_share: float = 1.0
    """With `crop`, how much of the shorter side is kept: timm's `crop_pct`."""

    @classmethod
    def from_description(cls, fields: dict[str, Any]) -> "Preparation":
        return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})
