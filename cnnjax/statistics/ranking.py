"""The designs as a table of text."""

import re
import shutil
import textwrap
from typing import NamedTuple

from tabulate import tabulate

from cnnjax.statistics.analysis import Analysis
from cnnjax.statistics.designs import Design

LEAST_NAME_WIDTH = 14


class Table(NamedTuple):
    headers: tuple[str, ...]
    rows: list[tuple[str, ...]]

    def _as(self, form: str, rows: list[tuple[str, ...]], headers: tuple[str, ...] = ()) -> str:
        align = ["left" if header == "design" else "right" for header in self.headers]
        return tabulate(rows, headers, form, colalign=align, disable_numparse=True) if rows else ""

    def __str__(self) -> str:
        """In a terminal that is too narrow, each design's name is wrapped within its column."""
        if not self.rows:
            return ""
        columns = zip(self.headers, *self.rows, strict=True)
        others = sum(max(map(len, cells)) + 2 for cells in columns if cells[0] != "design")
        room = max(shutil.get_terminal_size((1000, 0)).columns - others, LEAST_NAME_WIDTH)
        rows = [(rank, textwrap.fill(name, room), *rest) for rank, name, *rest in self.rows]
        # The headers are a row of their own, since tabulate would pad them.
        rule, headers, *body, _ = self._as("simple", [self.headers, *rows]).splitlines()
        return "\n".join([headers, rule, *body])

    @property
    def markdown(self) -> str:
        return self._as("pipe", [tuple(map(escaped, row)) for row in self.rows], self.headers)

    @property
    def latex(self) -> str:
        table = self._as("latex_booktabs", self.rows, self.headers)
        return table.replace("±", r"$\pm$").replace("–", "--")


def escaped(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def ranking_table(analysis: Analysis) -> Table:
    """A row for each design, without the columns that would be empty."""
    designs = analysis.designs
    balanced = analysis.is_imbalanced and analysis.metric == "accuracy"
    columns = {
        "#": [str(rank) if d.is_stable else "–" for rank, d in enumerate(designs, 1)],
        "design": [design.name for design in designs],
        "runs": list(map(_runs, designs)),
        "val %": [str(design.val or "unstable") for design in designs],
        "balanced %": [_percent(d.balanced_accuracy) * balanced for d in designs],
        "test %": [str(design.test or "") for design in designs],
        "shift %": [_percent(design.shift_consistency) for design in designs],
        "params": [_whole(design.parameters) for design in designs],
        "mult-adds": [_whole(design.multiply_adds) for design in designs],
    }
    shown = {header: cells for header, cells in columns.items() if any(cells)}
    return Table(tuple(shown), list(zip(*shown.values(), strict=True)))


def _runs(design: Design) -> str:
    lost = design.diverged + design.at_chance + design.dropped
    return f"{design.repeats - lost} of {design.repeats}" if lost else str(design.repeats)


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def _whole(count: int | None) -> str:
    return "" if count is None else f"{count:,}"
