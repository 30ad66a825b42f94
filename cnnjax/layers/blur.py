"""Zhang's anti-aliased pooling (2019): a max pool at stride 1, then a blur at the pool's stride."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
from jax import Array, lax

from cnnjax.geometry import IntOrPair, Padding, Pair, Shape, Span, Spans
from cnnjax.layers.base import Layer, Mode, Sliding, Weights
from cnnjax.layers.pool import Pool
from cnnjax.layers.taps import pad_axis, send_back, taps


@dataclass(frozen=True)
class Blur(Layer):
    """[1,2,1] ⊗ [1,2,1] / 16 on each channel, with the edges mirrored."""

    any_layout = True
    stride: Pair

    def passes(self, x: Array) -> list[tuple[int, Span, Pair]]:
        """Each axis, its window once the edges are added, and the positions that they mirror."""
        return [
            (axis, Span(length + 2, 3, stride), (min(1, length - 1), max(length - 2, 0)))
            for axis, length, stride in zip((1, 2), x.shape[1:3], self.stride, strict=True)
        ]

    def hold(self, x: Array) -> Array:
        return x

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        for axis, span, mirrored in self.passes(x):
            first, last = (lax.index_in_dim(x, at, axis) for at in mirrored)
            left, middle, right = taps(jnp.concatenate([first, x, last], axis), axis, span)
            x = self.hold((left + 2 * middle + right) / 4)
        return x

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        for axis, span, mirrored in reversed(self.passes(x)):
            delta = self.hold(delta)
            wide = self.hold(send_back([delta / 4, delta / 2, delta / 4], axis, span))
            delta = lax.slice_in_dim(wide, 1, -1, axis=axis)
            for edge, at in zip((0, span.length - 1), mirrored, strict=True):
                part = lax.index_in_dim(wide, edge, axis)
                delta += pad_axis(part, axis, at, x.shape[axis] - 1 - at)
        return {}, delta


@dataclass(frozen=True)
class BlurPool(Sliding, Layer):
    """Its output is as large as a max pool's."""

    type_name = "blur_pool"
    window: IntOrPair = 2
    stride: IntOrPair | None = None
    padding: Padding = "valid"

    def __post_init__(self) -> None:
        self.normalise_geometry()

    @classmethod
    def name_prefix(cls) -> str:
        return "pool"

    def parts(self, shape: Shape) -> tuple[Pool, Blur]:
        padding = [(span.before, span.after) for span in self.geometry.spans(shape)]
        return Pool("max", self.window, 1, padding), Blur(self.geometry.stride)

    def spans(self, shape: Shape) -> Spans:
        rows, columns = (
            replace(span, size=span.size + 2, before=span.before + 1, after=span.after + 1)
            for span in self.geometry.spans(shape)
        )
        return rows, columns

    def output_shape(self, shape: Shape) -> Shape:
        return Pool("max", self.window, self.stride, self.padding).output_shape(shape)

    def multiply_adds(self, shape: Shape) -> int:
        rows, columns = self.spans(shape)
        return 9 * rows.outputs * columns.outputs * shape[2]

    def forward(self, weights: Weights, x: Array, mode: Mode) -> Array:
        maximum, blur = self.parts(x.shape[1:])
        return blur.forward({}, maximum.forward({}, x, mode), mode)

    def backward(
        self, weights: Weights, x: Array, y: Array, delta: Array, mode: Mode
    ) -> tuple[Weights, Array]:
        maximum, blur = self.parts(x.shape[1:])
        maxima = maximum.forward({}, x, mode)
        return maximum.backward({}, x, maxima, blur.backward({}, maxima, y, delta, mode)[1], mode)
