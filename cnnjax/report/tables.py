"""A sweep's trials as a DataFrame, and as CSV."""

import contextlib

import pandas as pd

from cnnjax.files import as_text
from cnnjax.tracking.records import Result, ranked_then_rest

COUNTS = ("best_epoch", "parameters", "multiply_adds")
METRICS = (*COUNTS, "train_seconds", "images_per_second", "shift_consistency")


def trial_frame(results: list[Result], best: Result | None) -> pd.DataFrame:
    """Finished trials first, by score."""
    ordered = ranked_then_rest(results)
    keys = dict.fromkeys(key for result in results for key in result.settings)
    frame = pd.DataFrame(
        {
            "name": result.name,
            **keys | result.settings,
            "outcome": str(result.outcome),
            "val_accuracy": result.val_accuracy,
            "test_accuracy": result.test_accuracy,
            **{metric: result.metrics.get(metric) for metric in METRICS},
            "val_balanced_accuracy": result.metrics.get("best_val_balanced_accuracy"),
            "val_majority_share": result.metrics.get("val_majority_share"),
            "best": best is not None and result.settings == best.settings,
            "reason": result.reason,
            "run_id": result.run_id,
        }
        for result in ordered
    )
    for key in keys:
        with contextlib.suppress(ValueError):
            frame[key] = pd.to_numeric(frame[key])
    return frame


def as_csv(frame: pd.DataFrame) -> bytes:
    safe = frame.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    safe = safe.astype(dict.fromkeys(COUNTS, "Int64"))
    text = safe.rename(columns=as_text).to_csv(index=False)
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")  # a spreadsheet needs the mark
