"""A sweep's results, as a table and as a page."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cnnjax.errors import CnnjaxError
from cnnjax.processes import quick_imports
from cnnjax.tracking.location import Location

if TYPE_CHECKING:
    import pandas as pd

    from cnnjax.data import Loader
    from cnnjax.report.writing import Report


def results(
    sweep: str | None = None, *, uri: str | None = None, experiment: str | None = None
) -> "pd.DataFrame":
    """A row for each trial of the latest sweep, or of one named by its name or run id."""
    from cnnjax.report.tables import trial_frame
    from cnnjax.statistics.stored import stored_trials
    from cnnjax.tracking.store import reading

    with reading(Location.of(uri)) as store:
        own = store.sweep(sweep, experiment)
        return trial_frame(stored_trials(store, own), store.best_of(own))


def write_report(
    out: str | os.PathLike[str] | None = None,
    sweep: str | None = None,
    *,
    paper: str | os.PathLike[str] | None = None,
    run: str | None = None,
    image: str | Path | int | None = None,
    filter: str | None = None,
    data: Any = None,
    uri: str | None = None,
    experiment: str | None = None,
    **settings: Any,
) -> "Report":
    """Write a sweep's page and CSV or, given `run`, that run's pictures alone.

    `out` may also end in .pdf, for the figures, or in .md or .tex, for the ranking. `paper` is a
    folder for each figure as SVG and PDF, and the ranking in both forms.

    Some pictures need the training data. `data`, as for `run_sweep`, supplies it where the run
    cannot: for arrays or a checkpoint file. After a move, `path` alone is enough.
    """
    with quick_imports():
        from cnnjax.api.settings import data_setting, loader
        from cnnjax.execution import runtime
        from cnnjax.report.run_report import Focus
        from cnnjax.report.writing import Destination, report_run, report_sweep

    def named_data(own: dict | None) -> "Loader":
        if data is not None:
            return loader(*data_setting(data), settings)
        if own is None or own["source"] == "arrays":
            raise CnnjaxError(f"{next(iter(settings))} needs a source too, such as data=folder")
        return loader(own, None, settings)

    runtime.prepare()
    focus = Focus(image, filter, named_data if data is not None or settings else None)
    to = Destination(*(None if path is None else Path(path) for path in (out, paper)))
    if run is not None:
        return report_run(to, Location.of(uri), run, experiment, focus)
    return report_sweep(to, Location.of(uri), sweep, experiment, focus)
