"""How a picture becomes a network's uint8 input. A checkpoint keeps it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from cnnjax.data.depth import Scale
from cnnjax.geometry import Shape


@dataclass(frozen=True)
class Preparation:
    shape: Shape
    fit: str = "stretch"
    """`stretch`, `crop` or `pad`, as in `data.fit`."""
    scale: Scale | None = None
    """For whatever is deeper than 8 bits. Without one, the usual range of its type applies."""
    resample: str = "bilinear"
    crop_share: float = 1.0
    """With `crop`, how much of the shorter side is kept: timm's `crop_pct`. An array that
    already has the shape counts as prepared."""

    @classmethod
    def from_description(cls, fields: dict[str, Any]) -> "Preparation":
        found = cls(**fields)  # JSON has turned its tuples into lists
        scale = (found.scale[0], found.scale[1]) if found.scale else None
        return replace(found, shape=tuple(found.shape), scale=scale)


@dataclass(frozen=True)
class Request:
    """What is asked of a source. It decides the rest, unless a model has `fixed` everything."""

    shape: Shape | None = None
    fit: str = "stretch"
    fixed: Preparation | None = None

    def settle(self, shape: Shape, scale: Callable[[], Scale | None]) -> Preparation:
        """Given the source's own shape, and how to fit its scale."""
        return self.fixed or Preparation(self.shape or shape, self.fit, scale())

    def is_met_by(self, found: Preparation) -> bool:
        return found == self.fixed if self.fixed else self.shape in (None, found.shape)
