"""What a person sees in Chromium, from the link that `cnnjax ui` prints."""

import re
import shutil
import signal

import pytest

import cnnjax as cj
from tests.helpers import (
    TINY,
    Runs,
    answers,
    bars,
    finish,
    start,
    tracking_server,
    unused_port,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH"),
]
PATIENCE = 90_000


@pytest.fixture
def links():
    cj.train(bars(), **TINY)  # another sweep, whose run must not be listed
    cj.run_sweep({"lr": [1e-6, 0.03], "pool": ["max", "l2"]}, bars(), **TINY | {"epochs": 5})
    port = unused_port()
    process = start("ui", "--port", port)
    try:
        runs = next(line.strip() for line in process.stdout if line.startswith("http://127.0.0.1"))
        yield runs, process.stdout.readline().split()[-1]
    finally:
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=30)
    assert not answers(f"http://127.0.0.1:{port}/health")


@pytest.fixture
def page():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        page = browser.new_page(viewport={"width": 1600, "height": 900})
        page.set_default_timeout(PATIENCE)
        yield page


def test_the_link_shows_the_runs_best_first_and_the_sweeps_run_holds_the_answer(links, page):
    from playwright.sync_api import expect

    (link, address), frame = links, cj.results()
    page.goto(link)
    names = page.get_by_role("link", name=re.compile("^lr="))
    expect(names).to_have_count(4)
    page.screenshot(path="runs.png")
    for header in "best_val_accuracy", "optimizer.lr", "model.pool":
        expect(page.get_by_role("columnheader", name=header).first).to_be_in_viewport()
    cells = page.locator('.ag-cell[col-id*="best_val_accuracy"]').all()
    cells.sort(key=lambda cell: cell.bounding_box()["y"])
    shown = [float(cell.inner_text().rstrip(".…")) for cell in cells]
    assert shown == pytest.approx(frame["val_accuracy"].tolist(), abs=1e-3)

    page.locator(".ag-header-select-all input:visible").first.check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".parcoords .axis-title").filter(has_text="model.pool")).to_have_count(1)
    page.get_by_role("link", name="val_accuracy", exact=True).click()
    expect(page.locator(".scatterlayer .trace").first).to_be_attached()

    page.goto(address.replace("/artifacts/report.html", ""))
    expect(page.get_by_text("Its best run is lr=0.03").first).to_be_visible()
    page.screenshot(path="sweep.png")
    page.goto(address)
    headline = page.frame_locator("iframe").locator(".headline")
    expect(headline).to_contain_text("Recommended: lr=0.03")
    expect(headline).to_be_in_viewport()
    page.screenshot(path="report.png")

    # MLflow's side panels fill a phone's screen until they are closed.
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(link)
    page.get_by_role("button", name="Close", exact=True).last.click()
    page.get_by_role("button", name="Toggle sidebar").click()
    expect(names.first).to_be_in_viewport()
    page.screenshot(path="phone_runs.png")
    page.goto(address)
    expect(headline).to_contain_text("Recommended: lr=0.03")
    page.screenshot(path="phone_report.png")


def test_ui_attaches_the_report_to_a_sweep_on_a_server():
    with tracking_server(unused_port()) as uri:
        cj.run_sweep({"seed": [0, 1]}, bars(), **TINY, uri=uri)
        runs = Runs(uri)
        sweep = runs.sweeps[0].info.run_id
        printed = finish(start("ui", sweep[:8], f"tracking.uri={uri}"))
        assert f"The answer and the report: {uri}" in printed
        assert "report.html" in [file.path for file in runs.client.list_artifacts(sweep)]
