"""The table that closes a sweep, and what must be said beside it."""

from cnnjax.statistics.table import Table, terminal_width
from cnnjax.tracking.records import (
    SHORT_ID,
    Outcome,
    Result,
    ranked,
    ranked_then_rest,
    ranking_metric,
)


def percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{100 * fraction:.2f}"


def trial_table(results: list[Result]) -> str:
    """Finished trials by rank, then the rest, unranked. It fits the terminal."""
    finished = ranked(results)
    rows = ranked_then_rest(results)

    def column(metric: str, form: str = "") -> list[str]:
        values = [result.metrics.get(metric) for result in rows]
        return [format(v, form) if form and v is not None else percent(v) for v in values]

    uneven = any(result.baseline.is_uneven for result in finished)
    balanced = uneven or ranking_metric(results) == "balanced_accuracy"
    columns = {
        "#": [str(rank) if rank <= len(finished) else "" for rank in range(1, len(rows) + 1)],
        "trial": [result.name for result in rows],
        "val %": column("best_val_accuracy"),
        "balanced": column("best_val_balanced_accuracy") if balanced else [],
        "test %": column("test_accuracy"),
        "no copies": column("test_accuracy_without_copies"),
        "epoch": column("best_epoch", ".0f"),
        "parameters": column("parameters", ",.0f"),
        "run": [result.run_id or "" for result in rows],
        "": [_status(result) for result in rows],
    }
    if Table.of(columns).width > terminal_width():
        columns["run"] = [run[:SHORT_ID] for run in columns["run"]]
        # An unranked trial has no score to show, and a line below counts the reused ones.
        columns["val %"][len(finished) :] = columns.pop("")[len(finished) :]
    return str(Table.of(columns))


def _status(result: Result) -> str:
    if result.outcome is not Outcome.FINISHED:
        return result.outcome
    return "reused" if result.reused else ""


def remarks(results: list[Result]) -> list[str]:
    finished, lines = ranked(results), []
    if shares := [own.baseline.majority_share for own in finished if own.baseline.is_uneven]:
        lines.append(
            f"The commonest class is {max(shares):.1%} of the validation images; "
            "`balanced` is the mean of each class's accuracy."
        )
    if copies := max((result.metrics.get("test_copies", 0) for result in finished), default=0):
        lines.append(f"Test images with a copy among the training images: {copies:,.0f}.")
    names: dict[str, list[str]] = {}
    for result in finished:
        names.setdefault(result.caveat, []).append(result.name)
    for caveat, struck in names.items():
        if caveat:
            several = (
                "Every trial" if len(struck) == len(finished) else f"Each of {', '.join(struck)}"
            )
            lines.append(f"{several if struck[1:] else struck[0]} {caveat}.")
    return lines
