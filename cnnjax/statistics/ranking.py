"""The designs as a table of text."""

import re
from typing import NamedTuple

from tabulate import tabulate

from cnnjax.statistics.analysis import Analysis
from cnnjax.statistics.designs import Design


class Table(NamedTuple):
    headers: tuple[str, ...]
    rows: list[tuple[str, ...]]

    def _as(self, form: str) -> str:
        align = ["left" if header == "design" else "right" for header in self.headers]
        return tabulate(self.rows, self.headers, form, colalign=align, disable_numparse=True)

    def __str__(self) -> str:
        return self._as("simple") if self.rows else ""

    @property
    def markdown(self) -> str:
        rows = [tuple(map(escaped, row)) for row in self.rows]
        return Table(self.headers, rows)._as("pipe") if rows else ""

    @property
    def latex(self) -> str:
        return self._as("latex_booktabs").replace("±", r"$\pm$").replace("–", "--")


def escaped(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def ranking_table(analysis: Analysis, metric: str) -> Table:
    """A row for each design, without the columns that would be empty."""
    designs = analysis.designs
    balanced = analysis.is_imbalanced and metric == "accuracy"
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
