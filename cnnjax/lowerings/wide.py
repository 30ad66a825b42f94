"""Convolutions on many channels for the CPU, on (N, H, W, C) arrays.

Here the channels fill the vectors, so the batch may be as small as the cache likes.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cnnjax.geometry import Spans
from cnnjax.layers.conv import LAYOUT
from cnnjax.layers.taps import pad_axis, send_back
from cnnjax.lowerings.batch_last import Im2col, hold, take_rows


@dataclass(frozen=True)
class Im2row:
    """Both delta rules are one matrix product, over a row for each window."""

    spans: Spans

    def scratch(self, channels: int, filters: int) -> int:
        return Im2col(self.spans).scratch(channels, filters)

    def _rows(self, x: Array) -> Array:
        rows, columns = self.spans
        x = pad_axis(pad_axis(x, 1, rows.before, rows.after), 2, columns.before, columns.after)
        if rows.size == columns.size == 1:
            return lax.collapse(hold(x[:, :: rows.stride, :: columns.stride]), 0, 3)
        down, across = (
            np.add.outer(s.stride * np.arange(s.outputs), s.offsets) for s in self.spans
        )
        pixels = down[:, None, :, None] * x.shape[2] + across[:, None]
        first = jnp.arange(len(x), dtype=np.int32)[:, None] * (x.shape[1] * x.shape[2])
        windows = take_rows(lax.collapse(x, 0, 3), first + pixels.ravel().astype(np.int32))
        return windows.reshape(-1, rows.size * columns.size * x.shape[3])

    def product(self, w: Array, x: Array) -> Array:
        if self.spans[0].size == self.spans[1].size == 1:
            z = self._rows(x) @ w[0, 0]
            return z.reshape(len(x), *(span.outputs for span in self.spans), -1)
        # In a loop, XLA's convolution is fast only in this very layout. Barriers keep it so.
        stride, padding, dilation = zip(
            *((s.stride, (s.before, s.after), s.dilation) for s in self.spans), strict=True
        )
        z = lax.conv_general_dilated(hold(x), hold(w), stride, padding, None, dilation, LAYOUT)
        return hold(z)

    def to_weights(self, w: Array, x: Array, delta: Array) -> Array:
        return (self._rows(x).T @ lax.collapse(hold(delta), 0, 3)).reshape(w.shape)

    def to_input(self, w: Array, x: Array, delta: Array) -> Array:
        rows, columns = self.spans
        windows = lax.collapse(hold(delta), 0, 3) @ lax.collapse(w, 0, 3).T
        windows = hold(windows.reshape(*delta.shape[:3], *w.shape[:3]))
        strips = hold(send_back(jnp.unstack(windows, axis=4), 2, columns))
        return hold(send_back(jnp.unstack(strips, axis=3), 1, rows))
