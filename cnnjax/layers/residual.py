"""A skip connection: body(x) + shortcut(x)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jax import Array

from cnnjax.errors import CnnjaxError
from cnnjax.geometry import Shape, dimensions
from cnnjax.layers.base import Layer, Mode, Weights


@dataclass(frozen=True)
class Residual(Layer):
    """The network runs the branches, so these rules are only those of their sum."""

    type_name = "residual"
    any_layout = True
    branch_fields = ("body", "shortcut")
    body: Sequence[Layer]
    shortcut: Sequence[Layer] = ()

    def __post_init__(self) -> None:
        for name, branch in self.branches.items():
            if not isinstance(branch, list | tuple):
                raise CnnjaxError(f"a residual block's {name} is a list of layers, not {branch!r}")
            vars(self)[name] = tuple(branch)

    def output_shape(self, *shapes: Shape) -> Shape:
        body, shortcut = shapes[0], shapes[-1]
        if body != shortcut:
            raise CnnjaxError(
                f"its body gives {dimensions(body)} and its shortcut {dimensions(shortcut)}, which "
                "cannot be added; use padding=same, or a shortcut that changes the shape too"
            )
        return body

    def forward(self, weights: Weights, x: Any, mode: Mode) -> Array:
        body, shortcut = x
        return body + shortcut

    def backward(
        self, weights: Weights, x: Any, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Any]:
        return {}, (delta, delta)
