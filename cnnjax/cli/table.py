"""The table that closes a sweep."""

from tabulate import tabulate

from cnnjax.tracking.records import Outcome, Result, ranked


def percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{100 * fraction:.2f}"


def trial_table(results: list[Result]) -> str:
    """Finished trials by rank, then the rest, unranked."""
    rows = [
        [
            str(rank),
            result.name,
            percent(result.val_accuracy),
            percent(result.test_accuracy),
            f"{result.metrics['best_epoch']:.0f}",
            f"{result.metrics['parameters']:,.0f}",
            result.run_id or "",
            "reused" if result.reused else "",
        ]
        for rank, result in enumerate(ranked(results), 1)
    ]
    rows += [
        ["", result.name, "", "", "", "", result.run_id or "", result.outcome]
        for result in results
        if result.outcome is not Outcome.FINISHED
    ]
    headers = ["#", "trial", "val %", "test %", "epoch", "parameters", "run", ""]
    align = ["right", "left", "right", "right", "right", "right", "left", "left"]
    shown = len(headers) - (not any(row[-1] for row in rows))
    rows = [row[:shown] for row in rows]
    return tabulate(rows, headers[:shown], colalign=align[:shown], disable_numparse=True)
