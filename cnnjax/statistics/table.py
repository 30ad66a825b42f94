"""A table of text, for a terminal, Markdown or LaTeX. It imports little, since `train` needs it."""

import re
import shutil
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tabulate import tabulate

from cnnjax.statistics.latex import as_latex

LEAST_NAME_WIDTH = 14
WORDS = ("design", "trial", "run", "")
"""The headers of the columns that are not numbers."""
SPARE = ("epoch", "shift %", "mult-adds", "params", "parameters")
"""Those that a narrow terminal does without, in this order."""


class Table(NamedTuple):
    """Its first column of words holds names."""

    headers: tuple[str, ...]
    rows: list[tuple[str, ...]]

    @classmethod
    def of(cls, columns: Mapping[str, Sequence[str]]) -> "Table":
        """Without the columns that would be empty."""
        shown = {header: cells for header, cells in columns.items() if any(cells)}
        return cls(tuple(shown), list(zip(*shown.values(), strict=True)))

    @property
    def _align(self) -> list[str]:
        return ["left" if header in WORDS else "right" for header in self.headers]

    def _as(self, form: str, rows: Sequence[Sequence[str]], headers: tuple[str, ...] = ()) -> str:
        return tabulate(rows, headers, form, colalign=self._align, disable_numparse=True)

    @property
    def _widths(self) -> list[int]:
        return [max(map(len, cells)) for cells in zip(self.headers, *self.rows, strict=True)]

    @property
    def width(self) -> int:
        return sum(self._widths) + 2 * (len(self.headers) - 1)

    def within(self, width: int) -> str:
        """Names wrap within their column, and spare columns go if that is not enough."""
        if not self.rows:
            return ""
        at = self._align.index("left")
        room = self._widths[at] + width - self.width
        spare = [header for header in SPARE if header in self.headers]
        if room < min(self._widths[at], LEAST_NAME_WIDTH) and spare:
            columns = dict(zip(self.headers, zip(*self.rows, strict=True), strict=True))
            return Table.of(columns | {spare[0]: ()}).within(width)
        room = max(room, LEAST_NAME_WIDTH)
        rows = [(*row[:at], textwrap.fill(row[at], room), *row[at + 1 :]) for row in self.rows]
        # The headers are a row of their own, since tabulate would pad them.
        rule, headers, *body, _ = self._as("simple", [self.headers, *rows]).splitlines()
        return "\n".join([headers, rule, *body])

    def __str__(self) -> str:
        return self.within(terminal_width())

    @property
    def markdown(self) -> str:
        rows = [list(map(escaped, row)) for row in self.rows]
        return self._as("pipe", rows, self.headers) if rows else ""

    @property
    def latex(self) -> str:
        if not self.rows:
            return ""
        head, *body = (
            " & ".join(map(as_latex, row)) + r" \\" for row in (self.headers, *self.rows)
        )
        begin = f"\\begin{{tabular}}{{{''.join(side[0] for side in self._align)}}}"
        end = r"\bottomrule", r"\end{tabular}"
        return "\n".join([begin, r"\toprule", head, r"\midrule", *body, *end])


def terminal_width() -> int:
    """A pipe or a file has room for anything."""
    return shutil.get_terminal_size((1000, 0)).columns


def escaped(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))
