"""Draw the figures of docs/delta-rules.md from the numbers on that page.

python -m experiments.figures
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

DOCS = Path(__file__).parents[1] / "docs"
PAGE = DOCS / "delta-rules.md"
CELL, GAP, TOP = 30, 44, 30
# Cells are opaque and labels are mid-grey, so both show on a light or a dark page.
INK, LABEL = "#1f2328", "#7a7f87"
PLAIN, BORDER, UNDER, SLIDING, RESULT = "#f6f8fa", "#d5d9de", "#b6dcff", "#ffd9a0", "#b4ebc0"


def arrays_on_page() -> dict[str, np.ndarray]:
    """In a `text` block, each name stands above the opening brackets of its array's rows."""
    arrays = {}
    for block in re.findall(r"```text\n(.*?)```", PAGE.read_text("utf-8"), re.S):
        header, *lines = block.splitlines()
        rows = [row for line in lines for row in re.finditer(r"\[(.*?)\]", line)]
        for name in re.finditer(r"\S+", header):
            own = [row[1].split() for row in rows if row.start() == name.start()]
            arrays[name[0]] = np.array(own, int)
    return arrays


@dataclass
class Grid:
    title: str
    values: np.ndarray
    fill: str = PLAIN

    def __post_init__(self) -> None:
        self.fills = np.full(self.values.shape, self.fill)

    def marked(self, fill: str, at: tuple[int, int], shape: tuple[int, ...] = (1, 1)) -> "Grid":
        self.fills[at[0] : at[0] + shape[0], at[1] : at[1] + shape[1]] = fill
        return self


def _text(x: float, y: float, words: object, fill: str = LABEL, size: int = 15) -> str:
    words = str(words).replace("-", "−")
    return f'<text x="{x:g}" y="{y + 5:g}" fill="{fill}" font-size="{size}">{words}</text>'


def _svg(parts: list[Grid | str], caption: str) -> str:
    """Grids and the signs between them in a row, above a caption."""
    height = CELL * max(len(part.values) for part in parts if isinstance(part, Grid))
    left, shapes = 10, []
    for part in parts:
        if isinstance(part, str):
            shapes.append(_text(left + GAP / 2, TOP + height / 2, part, size=22))
            left += GAP
            continue
        top, width = TOP + (height - CELL * len(part.values)) // 2, CELL * part.values.shape[1]
        shapes.append(_text(left + width / 2, top - 15, part.title))
        for (row, column), value in np.ndenumerate(part.values):
            x, y = left + CELL * column, top + CELL * row
            shapes.append(
                f'<rect x="{x}" y="{y}" width="{CELL}" height="{CELL}" '
                f'fill="{part.fills[row, column]}" stroke="{LABEL}"/>'
                + _text(x + CELL / 2, y + CELL / 2, value, INK)
            )
        left += width
    width, height = left + 10, TOP + height + 40
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" text-anchor="middle">'
    )
    return "\n".join([opening, *shapes, _text(width / 2, height - 18, caption), "</svg>\n"])


def _sum_of_products(name: str, image: Grid, sliding: Grid, at: tuple[int, int]) -> str:
    """One entry of image ⋆ sliding, written out without its zero terms."""
    under = np.lib.stride_tricks.sliding_window_view(image.values, sliding.values.shape)[at]
    pairs = [pair for pair in zip(under.flat, sliding.values.flat, strict=True) if all(pair)]
    terms = ("·".join(f"({n})" if n < 0 else str(n) for n in pair) for pair in pairs)
    return f"{name}[{at[0]},{at[1]}] = {' + '.join(terms)} = {sum(a * b for a, b in pairs)}"


def weight_gradient(arrays: dict[str, np.ndarray]) -> str:
    at, delta = (0, 1), Grid("δz", arrays["δz"], SLIDING)
    image = Grid("x", arrays["x"]).marked(UNDER, at, delta.values.shape)
    result = Grid("∂W", arrays["∂W"]).marked(RESULT, at)
    return _svg([image, "⋆", delta, "=", result], _sum_of_products("∂W", image, delta, at))


def rot180(arrays: dict[str, np.ndarray]) -> str:
    at, w, delta = (1, 2), arrays["W"], arrays["δz"]
    padded = Grid("pad(δz)", np.pad(delta, 1), BORDER).marked(PLAIN, (1, 1), delta.shape)
    padded, turned = padded.marked(UNDER, at, w.shape), Grid("rot180(W)", w[::-1, ::-1], SLIDING)
    result = Grid("δx", arrays["δx"]).marked(RESULT, at)
    parts: list[Grid | str] = [padded, "⋆", turned, "=", result, "", Grid("W", w)]
    return _svg(parts, _sum_of_products("δx", padded, turned, at))


def figures() -> dict[Path, str]:
    arrays = arrays_on_page()
    return {DOCS / f"{draw.__name__}.svg": draw(arrays) for draw in (weight_gradient, rot180)}


if __name__ == "__main__":
    for path, svg in figures().items():
        path.write_text(svg, "utf-8")
