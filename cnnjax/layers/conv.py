"""Convolution, as cross-correlation: z[j,k] = b + Σ w[l,m] · a[jS+l, kS+m]."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array, lax
from numpy.lib.stride_tricks import sliding_window_view

from cnnjax.errors import CnnjaxError, whole_number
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
    dilation: IntOrPair = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(filters=whole_number("filters", self.filters))
        self.normalise_geometry()
        vars(self).update(dilation=self.geometry.dilation)

    def output_shape(self, shape: Shape) -> Shape:
        rows, columns = self.spans(shape)
        return rows.outputs, columns.outputs, self.filters


@dataclass(frozen=True)
class Conv(Filters):
    type_name = "conv"
    groups: int = 1
    """Each filter sees only its own group of the channels."""

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(groups=whole_number("groups", self.groups))

    def output_shape(self, shape: Shape) -> Shape:
        output = super().output_shape(shape)
        if shape[2] % self.groups or self.filters % self.groups:
            raise CnnjaxError(
                f"{self.groups} groups must divide both the {shape[2]} channels "
                f"and the {self.filters} filters"
            )
        return output

    def inits(self) -> tuple[str, ...]:
        return *super().inits(), "identity", "whiten"

    def weight_shapes(self, shape: Shape) -> tuple[Shape, Shape]:
        return (*self.geometry.size, shape[2] // self.groups, self.filters), (self.filters,)

    def initial_weights(self, normal: Normal, shape: Shape) -> Weights:
        weights = super().initial_weights(normal, shape)
        if self.init == "identity":
            # The first filters of a group each pass one channel through; any others stay random.
            rows, columns, channels, filters = weights["w"].shape
            identity = np.zeros(weights["w"].shape, "f4")
            rank = np.arange(filters) % (filters // self.groups)
            identity[(rows - 1) // 2, (columns - 1) // 2] = np.arange(channels)[:, None] == rank
            weights["w"] = identity + weights["w"] * (rank >= channels)
        return weights

    def whitening_filters(self, images: Any) -> np.ndarray:
        """Filters that decorrelate the patches of `images`: the principal axes, in ± pairs."""
        size, (rows, columns) = self.geometry.size, self.spans(images.shape[1:])
        patches = sliding_window_view(images, (rows.extent, columns.extent), axis=(1, 2))
        patches = patches[..., :: rows.dilation, :: columns.dilation]
        patches = np.moveaxis(patches, 3, -1).reshape(-1, size[0] * size[1] * images.shape[3])
        variances, axes = np.linalg.eigh(patches.T @ patches / len(patches))
        scaled = (axes / np.sqrt(variances + 5e-4))[:, ::-1]
        index = np.arange(self.filters)
        signed = scaled[:, index // 2 % len(axes)] * (-1.0) ** index
        return signed.reshape(*size, -1, self.filters).astype("f4")

    def product(self, w: Array, x: Array) -> Array:
        padding = [(span.before, span.after) for span in self.spans(x.shape[1:])]
        stride, dilation = self.geometry.stride, self.geometry.dilation
        return lax.conv_general_dilated(x, w, stride, padding, None, dilation, LAYOUT, self.groups)

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        """∂W = a ⋆ δ, with δ dilated by the stride. The sum over channels runs over the batch."""
        padding = [(s.before, s.reach - s.before - s.length) for s in self.spans(x.shape[1:])]
        stride, dilation = self.geometry.stride, self.geometry.dilation
        return lax.conv_general_dilated(
            x, delta, dilation, padding, None, stride, ("CHWN", "IHWO", "HWNC"), 1, self.groups
        )

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        """δ ⋆ rot180(W), with δ dilated by the stride and fully padded, and channels swapped."""
        padding = [
            (s.extent - 1 - s.before, s.extent - 1 + s.before + s.length - s.reach)
            for s in self.spans(x.shape[1:])
        ]
        by_group = w[::-1, ::-1].reshape(*w.shape[:3], self.groups, -1)
        rotated = lax.collapse(by_group.swapaxes(2, 4), 3)
        stride, dilation = self.geometry.stride, self.geometry.dilation
        return lax.conv_general_dilated(
            delta, rotated, (1, 1), padding, stride, dilation, LAYOUT, self.groups
        )
