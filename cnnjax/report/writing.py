"""Gather a report from MLflow, write its files, and attach them to their runs."""

from dataclasses import dataclass
from pathlib import Path

from cnnjax.errors import CnnjaxError
from cnnjax.files import write_atomically
from cnnjax.inference.model import Model
from cnnjax.report.drawing import styled
from cnnjax.report.heading import Links, run_command, sweep_command
from cnnjax.report.outputs import format_of, unclaimed
from cnnjax.report.page import RUN_FORMATS, SWEEP_FORMATS, Page
from cnnjax.report.run_report import Focus, RunReport, build_run_report
from cnnjax.report.sweep_plots import sweep_pictures
from cnnjax.statistics.findings import Findings
from cnnjax.statistics.stored import stored_findings
from cnnjax.tracking.location import Location
from cnnjax.tracking.models import is_file, load_model
from cnnjax.tracking.records import REPORTED, WEIGHTS, SweepRun
from cnnjax.tracking.store import STORE_ERRORS, Store, reading


@dataclass(frozen=True, repr=False)
class Report:
    files: list[Path]
    findings: Findings | None = None
    note: str = ""
    """Why pictures are missing, if any are."""

    def __repr__(self) -> str:
        names = [str(file) for file in self.files]
        if names[3:]:
            names = [f"{len(names)} files in {self.files[-1].parent}"]
        parts = self.findings, self.note, "Wrote " + " and ".join(names)
        return "\n\n".join(str(part) for part in parts if part)


@dataclass(frozen=True)
class Destination:
    out: Path | None
    paper: Path | None = None
    """A folder for each figure and table."""

    def files(self, formats: tuple[str, ...]) -> dict[Path, str]:
        """With their formats. A page and its CSV go together."""
        if self.paper and not self.out:
            return {}
        out = self.out or unclaimed(Path("report.html"))
        named, pair = format_of(out, formats), [own for own in (".html", ".csv") if own in formats]
        kinds = pair if named in pair else [named]
        return {out if kind == named else unclaimed(out.with_suffix(kind)): kind for kind in kinds}

    def write(self, page: Page, files: dict[Path, str]) -> list[Path]:
        contents = {file: page.render(kind) for file, kind in files.items()}
        if self.paper:
            contents |= {
                unclaimed(self.paper / name): own for name, own in page.for_paper().items()
            }
        for file, content in contents.items():
            write_atomically(file, content)
        return list(contents)


def _stored_run_report(store: Store, run_id: str, name: str, focus: Focus) -> RunReport:
    with store.artifact(run_id, WEIGHTS) as path:
        model = Model.read(path)
    report = build_run_report(name, model, store.config(run_id), focus)
    for picture in report.pictures:
        store.attach(run_id, f"pictures/{picture.name}.svg", picture.svg)
    return report


def sweep_page(store: Store, sweep: SweepRun, focus: Focus) -> Page:
    """It also leaves the page, its CSV, the answer and the winner on the sweep's run."""
    stage = store.stage(sweep)
    findings, trials = stored_findings(store, sweep)
    shown = findings.best_run
    run, config = None, None
    if shown:
        try:
            config = store.config(str(shown.run_id))
            run = _stored_run_report(store, str(shown.run_id), shown.name, focus)
        except (CnnjaxError, *STORE_ERRORS) as error:
            if focus != Focus():
                raise
            run = RunReport(shown.name, note=f"This run cannot be pictured: {error}")
    command = sweep_command(sweep, config, trials, findings.planned)
    links, pictures = (
        Links(store.location, sweep.experiment_id),
        sweep_pictures(findings, store.with_curve),
    )
    page = Page(sweep.name, run, command, sweep.run_id, links, findings, trials, pictures)
    for suffix in ".html", ".csv":
        store.attach(sweep.run_id, f"report{suffix}", page.render(suffix))
    store.conclude(sweep.run_id, findings.conclusion)
    store.client.set_tag(sweep.run_id, REPORTED, stage)
    return page


def report_sweep(
    to: Destination, location: Location, name: str | None, experiment: str | None, focus: Focus
) -> Report:
    files = to.files(SWEEP_FORMATS)
    with reading(location) as store, styled():
        page = sweep_page(store, store.sweep(name, experiment), focus)
        return Report(to.write(page, files), page.findings, page.run.note if page.run else "")


def report_run(
    to: Destination, location: Location, run: str, experiment: str | None, focus: Focus
) -> Report:
    files = to.files(RUN_FORMATS)
    with styled():
        if is_file(run):
            report = build_run_report(Path(run).name, load_model(run, None, None), None, focus)
            page = Page(report.name, report)
        else:
            with reading(location) as store:
                run_id = store.trained_run(run, experiment)
                report = _stored_run_report(store, run_id, store.run_name(run_id), focus)
                page = Page(report.name, report, run_command(store.config(run_id)), run_id)
        return Report(to.write(page, files), note=report.note)
