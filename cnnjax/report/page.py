"""Gather a report from MLflow, write its page and CSV, and attach them to their runs."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from cnnjax.errors import CnnjaxError
from cnnjax.files import write_atomically
from cnnjax.inference.model import Model
from cnnjax.report import sweep_plots
from cnnjax.report.drawing import Picture, styled
from cnnjax.report.findings import Findings
from cnnjax.report.outputs import MARKS, format_of, unclaimed
from cnnjax.report.run_report import Focus, RunReport, build_run_report
from cnnjax.report.tables import DESIGN_HEADERS, as_csv, trial_frame
from cnnjax.tracking.location import Location
from cnnjax.tracking.models import is_file, load_model
from cnnjax.tracking.records import WEIGHTS, Outcome, parameters, ranked
from cnnjax.tracking.store import STORE_ERRORS, Store, reading

MOST_CURVES = 60
MAIN_KEYS = (
    *("data", "data.name", "data.path", "model", "optimizer", "optimizer.lr"),
    *("train.epochs", "train.batch_size"),
)


@dataclass(frozen=True, repr=False)
class Report:
    files: list[Path]
    findings: Findings | None = None
    note: str = ""
    """Why pictures are missing, if any are."""

    def __repr__(self) -> str:
        parts = self.findings, self.note, "Wrote " + " and ".join(map(str, self.files))
        return "\n\n".join(str(part) for part in parts if part)


def _render(**values: Any) -> bytes:
    template = Path(__file__).with_name("page.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True).from_string(template)
    return page.render(headers=DESIGN_HEADERS, **values).encode(errors="replace")


def _stored_run_report(
    store: Store, run_id: str, name: str, config: dict, focus: Focus
) -> RunReport:
    with store.artifact(run_id, WEIGHTS) as path:
        model = Model.read(path)
    return build_run_report(name, model, config, focus)


def _about(config: dict, swept: Collection[str] = ()) -> str:
    """The main settings that a run shares with the rest of its sweep."""
    values = parameters(config)
    if "data.path" in values:  # a page that is passed on should not show the user's folders
        values["data.path"] = Path(values["data.path"]).name
    shared = [key for key in MAIN_KEYS if key in values and not {key, key.split(".")[0]} & {*swept}]
    return " ".join(f"{key}={values[key]}" for key in shared)


def _attach_pictures(store: Store, run_id: str, run_report: RunReport) -> None:
    for picture in run_report.pictures:
        store.attach(run_id, f"pictures/{picture.name}.svg", picture.svg)


def _sweep_pictures(store: Store, findings: Findings) -> list[Picture]:
    if not findings.designs:
        return []
    dropped = [result for result in findings.unranked if result.outcome is Outcome.DROPPED]
    trials = ranked(findings.results) + dropped
    spread = np.linspace(0, len(trials) - 1, MOST_CURVES - sweep_plots.NAMED).astype(int)
    drawn = [trial for at, trial in enumerate(trials) if at < sweep_plots.NAMED or at in spread]
    pictures = [sweep_plots.effect_plot(findings.effects)] if any(findings.effects.values()) else []
    pictures += sweep_plots.heat_maps(findings.scores)
    pictures.append(sweep_plots.learning_curves(list(map(store.with_curve, drawn)), len(trials)))
    for measure in "parameters", "multiply_adds":
        costs = [getattr(design, measure) for design in findings.designs]
        if max(costs) > 1.05 * min(costs):  # else there is nothing to trade against accuracy
            pictures.append(sweep_plots.cost_plot(findings.designs, measure))
    return pictures


def report_sweep(
    out: Path, location: Location, name: str | None, experiment: str | None, focus: Focus
) -> Report:
    named = format_of(out, MARKS)
    with reading(location) as store, styled():
        sweep = store.sweep(name, experiment)
        if not (results := store.trials(sweep)):
            raise CnnjaxError(f"the sweep '{sweep.name}' has no trials yet")
        if any(result.outcome is Outcome.DROPPED for result in results):
            results = [store.with_curve(result) for result in results]
        findings, run_report, about = Findings.of(results), None, ""
        best = next(iter(ranked(results)), None)
        if best:
            try:
                config = store.config(str(best.run_id))
                about = _about(config, best.settings)
                run_report = _stored_run_report(store, str(best.run_id), best.name, config, focus)
            except (CnnjaxError, *STORE_ERRORS) as error:
                if focus != Focus():
                    raise
                run_report = RunReport(best.name, note=f"The best run cannot be pictured: {error}")
        pictures = _sweep_pictures(store, findings)
        heading = {"title": sweep.name, "about": about, "run_id": sweep.run_id}
        page = _render(**heading, findings=findings, pictures=pictures, run_report=run_report)
        # The mark tells a spreadsheet that the names are UTF-8.
        encoding = "utf-8" if all(r.name.isascii() for r in results) else "utf-8-sig"
        table = as_csv(trial_frame(results)).encode(encoding)
        files = [out if kind == named else unclaimed(out.with_suffix(kind)) for kind in MARKS]
        for file, kind, content in zip(files, ("html", "csv"), (page, table), strict=True):
            write_atomically(file, content)
            store.attach(sweep.run_id, f"report.{kind}", content)
        if best and run_report:
            _attach_pictures(store, str(best.run_id), run_report)
    return Report(files, findings, run_report.note if run_report else "")


def report_run(
    out: Path, location: Location, run: str, experiment: str | None, focus: Focus
) -> Report:
    format_of(out, [".html"])
    heading = {}
    with styled():
        if is_file(run):
            run_report = build_run_report(Path(run).name, load_model(run, None, None), None, focus)
        else:
            with reading(location) as store:
                run_id = store.trained_run(run, experiment)
                config = store.config(run_id)
                heading = {"about": _about(config), "run_id": run_id}
                run_report = _stored_run_report(
                    store, run_id, store.run_name(run_id), config, focus
                )
                _attach_pictures(store, run_id, run_report)
    write_atomically(out, _render(title=run_report.name, **heading, run_report=run_report))
    return Report([out], note=run_report.note)
