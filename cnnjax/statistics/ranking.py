"""The designs as a table of text."""

from cnnjax.statistics.analysis import Analysis
from cnnjax.statistics.designs import Design
from cnnjax.statistics.table import Table


def ranking_table(analysis: Analysis) -> Table:
    """A row for each design."""
    designs = analysis.designs
    balanced = analysis.baseline.is_uneven and analysis.metric == "accuracy"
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
    return Table.of(columns)


def _runs(design: Design) -> str:
    lost = design.diverged + design.at_chance + design.dropped
    return f"{design.repeats - lost} of {design.repeats}" if lost else str(design.repeats)


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def _whole(count: int | None) -> str:
    return "" if count is None else f"{count:,}"
