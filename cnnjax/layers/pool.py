"""Pooling: the maximum, average, sum or L2 norm of each window."""

import functools
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cnnjax.errors import CnnjaxError, check_choice
from cnnjax.geometry import IntOrPair, Padding, Shape, Span, dimensions
from cnnjax.layers.base import Layer, Mode, Sliding, Weights
from cnnjax.layers.taps import first_tap, send_back, taps

POOL_KINDS = ("max", "avg", "sum", "l2")


@dataclass(frozen=True)
class Pool(Sliding, Layer):
    """Padding never wins a maximum and is not counted in an average."""

    type_name = "pool"
    kind: str = "max"
    window: IntOrPair = 2
    stride: IntOrPair | None = None
    """By default the window's size."""
    padding: Padding = "valid"

    def __post_init__(self) -> None:
        check_choice("pool", self.kind, POOL_KINDS)
        self.normalise_geometry()

    def output_shape(self, shape: Shape) -> Shape:
        rows, columns = self.spans(shape)
        if not all(rows.covered() + columns.covered()):
            raise CnnjaxError(
                f"with padding {rows.before}×{columns.before}, "
                f"a {dimensions(self.geometry.size)} window would pool nothing but padding"
            )
        return rows.outputs, columns.outputs, shape[2]

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        if self.kind == "max":
            return self.reduce(x, largest=True)
        if self.kind == "l2":
            squares = self.reduce(x * x)
            # The inner `where` keeps the root's infinite slope at zero out of jax.grad.
            return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))
        return self.reduce(x) * self._shares(x) if self.kind == "avg" else self.reduce(x)

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        if self.kind == "max":
            return {}, self._to_first_maximum(x, delta)
        if self.kind == "l2":
            return {}, x * self._copy_back(x, delta / jnp.where(y == 0, jnp.inf, y))
        return {}, self._copy_back(x, delta * self._shares(x) if self.kind == "avg" else delta)

    def reduce(self, x: Array, largest: bool = False) -> Array:
        rows, columns = self.spans(x.shape[1:])
        return lax.reduce_window(
            x,
            x.dtype.type(-np.inf if largest else 0),
            lax.max if largest else lax.add,
            (1, rows.size, columns.size, 1),
            (1, rows.stride, columns.stride, 1),
            ((0, 0), (rows.before, rows.after), (columns.before, columns.after), (0, 0)),
        )

    def passes(self, x: Array) -> list[tuple[int, Span]]:
        """A window is reduced along its rows, then down them: each pass's axis and span."""
        rows, columns = self.spans(x.shape[1:])
        return [(2, columns), (1, rows)]

    def route(self, delta: Array, winner: Array | None, axis: int, span: Span) -> Array:
        """Send δ back along one axis: to each window's `winner` tap, or else to every tap."""
        if winner is None:
            return send_back([delta] * span.size, axis, span)
        parts = [jnp.where(winner == tap, delta, 0) for tap in range(span.size)]
        return send_back(parts, axis, span)

    def _shares(self, x: Array) -> np.ndarray:
        """One over the number of real pixels in each window."""
        rows, columns = ([len(r) for r in span.covered()] for span in self.spans(x.shape[1:]))
        counts = np.outer(rows, columns)[..., None]
        return np.asarray(1 / (counts if np.ptp(counts) else counts.max()), x.dtype)

    def _copy_back(self, x: Array, delta: Array) -> Array:
        for axis, span in reversed(self.passes(x)):
            delta = self.route(delta, None, axis, span)
        return delta

    def _to_first_maximum(self, x: Array, delta: Array) -> Array:
        """The first maximum of the first row that holds one is the first in row order."""
        routes = []
        for axis, span in self.passes(x):
            values = taps(x, axis, span, -np.inf)
            x = functools.reduce(lax.max, values)
            routes.append((first_tap(values, x), axis, span))
        for winner, axis, span in reversed(routes):
            delta = self.route(delta, winner, axis, span)
        return delta
