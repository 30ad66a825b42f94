"""Gather a report from MLflow, write its page and CSV, and attach them to their runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from cnnjax.errors import CnnjaxError
from cnnjax.files import write_atomically
from cnnjax.report import sweep_plots
from cnnjax.report.drawing import Picture, styled
from cnnjax.report.findings import Findings
from cnnjax.report.portrait import Focus, Portrait, portray
from cnnjax.report.tables import DESIGN_HEADERS, as_csv, trial_frame
from cnnjax.tracking.location import Location
from cnnjax.tracking.models import is_file, load_model
from cnnjax.tracking.records import WEIGHTS, Outcome, Result, ranked
from cnnjax.tracking.store import STORE_ERRORS, Store, reading
from cnnjax.training.model import Model

MOST_CURVES = 60


@dataclass(frozen=True)
class Report:
    files: list[Path]
    findings: Findings | None = None


def _render(**values: Any) -> bytes:
    template = Path(__file__).with_name("page.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True).from_string(template)
    return page.render(headers=DESIGN_HEADERS, **values).encode(errors="replace")


def _write(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    return path


def _portray_run(store: Store, run_id: str, name: str, focus: Focus) -> Portrait:
    with store.artifact(run_id, WEIGHTS) as path:
        model = Model.read(path)
    return portray(name, model, store.config(run_id), focus)


def _attach_pictures(store: Store, run_id: str, portrait: Portrait) -> None:
    for picture in portrait.pictures:
        store.attach(run_id, f"pictures/{picture.name}.svg", picture.svg)


def _sweep_pictures(store: Store, findings: Findings) -> list[Picture]:
    if not findings.designs:
        return []
    trials = ranked(findings.results) + [
        r for r in findings.unranked if r.outcome is Outcome.DROPPED
    ]
    spread = np.linspace(0, len(trials) - 1, MOST_CURVES - sweep_plots.NAMED).astype(int)
    drawn: list[Result] = [
        t for at, t in enumerate(trials) if at < sweep_plots.NAMED or at in spread
    ]
    pictures = sweep_plots.heat_maps(findings.scores)
    pictures.append(sweep_plots.learning_curves(list(map(store.with_curve, drawn)), len(trials)))
    measures = ("parameters", "multiply_adds") if findings.designs[1:] else ()
    return pictures + [sweep_plots.cost_plot(findings.designs, measure) for measure in measures]


def report_sweep(
    out: Path, location: Location, name: str | None, experiment: str | None, focus: Focus
) -> Report:
    with reading(location) as store, styled():
        sweep = store.sweep(name, experiment)
        if not (results := store.trials(sweep)):
            raise CnnjaxError(f"the sweep '{sweep.name}' has no trials yet")
        if any(result.outcome is Outcome.DROPPED for result in results):
            results = [store.with_curve(result) for result in results]
        findings, portrait = Findings.of(results), None
        best = next(iter(ranked(results)), None)
        if best:
            try:
                portrait = _portray_run(store, str(best.run_id), best.name, focus)
            except (CnnjaxError, *STORE_ERRORS) as error:
                if focus.image is not None or focus.filter:
                    raise
                portrait = Portrait(best.name, note=f"Its weights cannot be opened: {error}")
        pictures = _sweep_pictures(store, findings)
        page = _render(title=sweep.name, findings=findings, pictures=pictures, portrait=portrait)
        # The mark tells a spreadsheet that the names are UTF-8.
        table = as_csv(trial_frame(results)).encode(
            "utf-8" if all(r.name.isascii() for r in results) else "utf-8-sig"
        )
        html = out.with_suffix(".html") if out.suffix == ".csv" else out
        files = [_write(html, page), _write(out.with_suffix(".csv"), table)]
        store.attach(sweep.run_id, "report.html", page)
        store.attach(sweep.run_id, "report.csv", table)
        if best and portrait:
            _attach_pictures(store, str(best.run_id), portrait)
    return Report(files, findings)


def report_run(
    out: Path, location: Location, run: str, experiment: str | None, focus: Focus
) -> Report:
    with styled():
        if is_file(run):
            portrait = portray(Path(run).name, load_model(run, None, None), None, focus)
        else:
            with reading(location) as store:
                run_id = store.trained_run(run, experiment)
                portrait = _portray_run(store, run_id, store.run_name(run_id), focus)
                _attach_pictures(store, run_id, portrait)
    return Report([_write(out, _render(title=portrait.name, portrait=portrait))])
