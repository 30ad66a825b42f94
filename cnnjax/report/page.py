"""A report in each of its forms: a page, figures and tables."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
from matplotlib.backends.backend_pdf import PdfPages

from cnnjax.report.drawing import Picture
from cnnjax.report.heading import Links
from cnnjax.report.outputs import SIGNATURE
from cnnjax.report.run_report import RunReport
from cnnjax.report.tables import as_csv, trial_frame
from cnnjax.statistics.findings import Findings
from cnnjax.tracking.records import Result

SWEEP_FORMATS = (".html", ".csv", ".pdf", ".md", ".tex")
RUN_FORMATS = (".html", ".pdf")


@dataclass(frozen=True)
class Page:
    title: str
    run: RunReport | None
    command: str = ""
    run_id: str | None = None
    links: Links | None = None
    findings: Findings | None = None
    trials: Sequence[Result] = ()
    pictures: list[Picture] = field(default_factory=list)
    """Of the sweep."""

    @property
    def figures(self) -> list[Picture]:
        return self.pictures + (self.run.pictures if self.run else [])

    def render(self, suffix: str) -> bytes:
        forms: dict[str, Callable[[], bytes]] = {
            ".html": self._html,
            ".pdf": lambda: as_pdf(self.figures),
        }
        if findings := self.findings:
            forms[".csv"] = lambda: as_csv(trial_frame(list(self.trials), findings.winner))
            forms[".md"] = lambda: f"{findings.markdown}\n".encode()
            forms[".tex"] = lambda: f"% {SIGNATURE}\n{findings.table.latex}\n".encode()
        return forms[suffix]()

    def for_paper(self) -> dict[str, bytes]:
        """Each figure and table, by its file's name."""
        files = {f"ranking{kind}": self.render(kind) for kind in (".md", ".tex") if self.findings}
        for picture in self.figures:
            files |= {f"{picture.name}.svg": picture.svg, f"{picture.name}.pdf": as_pdf([picture])}
        return files

    def _html(self) -> bytes:
        template = Path(__file__).with_name("page.html").read_text("utf-8")
        page = jinja2.Environment(autoescape=True).from_string(template)
        return page.render(vars(self)).encode(errors="replace")


def as_pdf(pictures: Sequence[Picture]) -> bytes:
    """One on each page."""
    file = io.BytesIO()
    with PdfPages(file, metadata={"Creator": SIGNATURE, "CreationDate": None}) as pages:
        for picture in pictures:
            pages.savefig(picture.figure, bbox_inches="tight")
    return file.getvalue()
