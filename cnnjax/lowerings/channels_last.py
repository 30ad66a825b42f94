"""Convolutions on few channels for the GPU, where a plain matrix product beats cuDNN.

jax.grad differentiates these directly; the delta rules remain the convolution's own.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cnnjax.layers.conv import Conv
from cnnjax.layers.local import patches
from cnnjax.layers.taps import taps


@dataclass(frozen=True)
class PatchConv(Conv):
    """One product of every patch with the filters."""

    def product(self, w: Array, x: Array) -> Array:
        rows, columns = spans = self.spans(x.shape[1:])
        windows = (
            x if x.shape[1:3] == w.shape[:2] and self.padding == "valid" else patches(x, spans)
        )
        z = windows.reshape(-1, w.size // self.filters) @ lax.collapse(w, 0, 3)
        return z.reshape(len(x), rows.outputs, columns.outputs, self.filters)


@dataclass(frozen=True)
class BandedConv(Conv):
    """One product of whole image rows with a banded matrix that holds the filters."""

    def product(self, w: Array, x: Array) -> Array:
        rows, columns = self.spans(x.shape[1:])
        pixel, output, tap = np.ogrid[: columns.length, : columns.outputs, : columns.size]
        band = (pixel == output * columns.stride + tap - columns.before).astype(w.dtype)
        matrix = jnp.einsum("xom,lmck->lxcok", band, w).reshape(-1, columns.outputs * self.filters)
        strips = jnp.stack(taps(x, 1, rows), 2).reshape(-1, len(matrix))
        return (strips @ matrix).reshape(len(x), rows.outputs, columns.outputs, self.filters)
