"""What every picture shares: its style, its form on the page, and tiling small images."""

import base64
import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from cnnjax.report.outputs import SIGNATURE

STYLE: Any = {
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",  # the browser draws the text, so any script shows
    "text.parse_math": False,  # a name with dollar signs stays text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    # A forced dark mode takes a small image for an icon, and inverts it; so draw few, large ones.
    "image.interpolation": "nearest",
    "savefig.dpi": 200,
}
MOST_TICKS = 20
LEAST_SCALE = 0.75
"""Below this, a picture's text is too small to read."""
PHONE_POINTS = 270
"""The page's room on a screen of 390 pixels."""


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    svg: bytes
    figure: Figure

    @classmethod
    def of(cls, figure: Figure, name: str, title: str, caption: str) -> "Picture":
        file, metadata = io.BytesIO(), {"Date": None, "Creator": SIGNATURE}
        figure.savefig(file, format="svg", bbox_inches="tight", metadata=metadata)
        return cls(name, title, caption, file.getvalue(), figure)

    @property
    def least_width(self) -> int:
        """In points. A narrower screen scrolls the picture."""
        return round(LEAST_SCALE * float(re.findall(rb'width="([\d.]+)pt"', self.svg[:1000])[0]))

    @property
    def is_wide(self) -> bool:
        return self.least_width > PHONE_POINTS

    @property
    def source(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg).decode()


@contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def canvas(width: float, height: float, bare: bool = False) -> tuple[Figure, Axes]:
    figure = Figure((width, height))
    axes = figure.add_axes((0, 0, 1, 1)) if bare else figure.add_subplot()
    if bare:
        axes.set_axis_off()
    return figure, axes


def evenly(length: int, most: int) -> list[int]:
    """At most so many positions in a sequence, from its first to its last."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(int).tolist()


def clipped(text: str, length: int = 24) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= length else text[: length - 1] + "…"


def label_ticks(
    axis: Axis, labels: Sequence[str], most: int = MOST_TICKS, turn: bool = False
) -> None:
    shown = range(0, len(labels), math.ceil(len(labels) / most))
    rotation = 90 if turn and max(map(len, labels)) * len(shown) > 30 else 0
    axis.set_ticks(shown, [clipped(labels[at], 18) for at in shown], rotation=rotation)


def show(axes: Axes, image: np.ndarray, left: float = 0, top: float = 0, size: float = 1) -> None:
    """A uint8 image, upright within a square whose y axis points down."""
    height, width = np.array(image.shape[:2]) * size / max(image.shape[:2])
    pixels = image if image.shape[2] == 3 else image.mean(2)
    axes.imshow(pixels, "gray", vmin=0, vmax=255, extent=(left, left + width, top + height, top))


def mosaic(tiles: np.ndarray, columns: int) -> np.ndarray:
    """(N, H, W, ...) tiles as one array, with NaN between them."""
    count, height, width, *rest = tiles.shape
    gap, rows = max(1, max(height, width) // 16), math.ceil(count / columns)
    edges = [(0, rows * columns - count), (0, gap), (0, gap), *[(0, 0)] * len(rest)]
    padded = np.pad(tiles.astype(float), edges, constant_values=np.nan)
    grid = padded.reshape(rows, columns, *padded.shape[1:]).swapaxes(1, 2)
    return grid.reshape(rows * (height + gap), columns * (width + gap), *rest)[:-gap, :-gap]
