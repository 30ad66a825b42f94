"""Convolution, as cross-correlation: z[j,k] = b + Σ w[l,m] · a[jS+l, kS+m]."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array, lax

from cnnjax.errors import whole_number
from cnnjax.geometry import IntOrPair, Padding, Shape
from cnnjax.layers.base import Normal, Sliding, Weights
from cnnjax.layers.linear import Linear

LAYOUT = ("NHWC", "HWIO", "NHWC")


@dataclass(frozen=True)
class Filters(Sliding, Linear):
    """The fields and the shape rule of a layer of filters, shared or not."""

    filters: int
    window: IntOrPair = 3
    stride: IntOrPair = 1
    padding: Padding = "valid"

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(filters=whole_number("filters", self.filters))
        self.normalise_geometry()

    def output_shape(self, shape: Shape) -> Shape:
        rows, columns = self.spans(shape)
        return rows.outputs, columns.outputs, self.filters


@dataclass(frozen=True)
class Conv(Filters):
    type_name = "conv"

    def inits(self) -> tuple[str, ...]:
        return *super().inits(), "identity", "whiten"

    def weight_shapes(self, shape: Shape) -> tuple[Shape, Shape]:
        return (*self.geometry.size, shape[2], self.filters), (self.filters,)

    def initial_weights(self, normal: Normal, shape: Shape) -> Weights:
        weights = super().initial_weights(normal, shape)
        if self.init == "identity":
            # The first filters each pass one channel through; any others stay random.
            rows, columns, channels, filters = weights["w"].shape
            identity = np.zeros(weights["w"].shape, "f4")
            identity[(rows - 1) // 2, (columns - 1) // 2] = np.eye(channels, filters)
            weights["w"] = identity + weights["w"] * (np.arange(filters) >= channels)
        return weights

    def whitening_filters(self, images: Any) -> np.ndarray:
        """Filters that decorrelate the patches of `images`: the principal axes, in ± pairs."""
        size = self.geometry.size
        patches = np.lib.stride_tricks.sliding_window_view(images, size, axis=(1, 2))
        patches = np.moveaxis(patches, 3, -1).reshape(-1, size[0] * size[1] * images.shape[3])
        variances, axes = np.linalg.eigh(patches.T @ patches / len(patches))
        scaled = (axes / np.sqrt(variances + 5e-4))[:, ::-1]
        index = np.arange(self.filters)
        signed = scaled[:, index // 2 % len(axes)] * (-1.0) ** index
        return signed.reshape(*size, -1, self.filters).astype("f4")

    def product(self, w: Array, x: Array) -> Array:
        padding = [(span.before, span.after) for span in self.spans(x.shape[1:])]
        return lax.conv_general_dilated(x, w, self.geometry.stride, padding, None, None, LAYOUT)

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        """∂W = a ⋆ δ, with δ dilated by the stride. The sum over channels runs over the batch."""
        padding = [(s.before, s.reach - s.before - s.length) for s in self.spans(x.shape[1:])]
        return lax.conv_general_dilated(
            x, delta, (1, 1), padding, None, self.geometry.stride, ("CHWN", "IHWO", "HWNC")
        )

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        """δ ⋆ rot180(W), with δ dilated by the stride and fully padded, and channels swapped."""
        padding = [
            (s.size - 1 - s.before, s.size - 1 + s.before + s.length - s.reach)
            for s in self.spans(x.shape[1:])
        ]
        rotated = w[::-1, ::-1].swapaxes(2, 3)
        return lax.conv_general_dilated(
            delta, rotated, (1, 1), padding, self.geometry.stride, None, LAYOUT
        )
