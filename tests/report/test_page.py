import base64
import dataclasses
import io
import itertools
import re
import shutil
from contextlib import chdir
from pathlib import Path
from xml.etree import ElementTree

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import cnnjax as cj
from cnnjax.api.settings import loader
from cnnjax.report import sweep_plots
from cnnjax.report.architecture_plot import architecture, stages_of
from cnnjax.report.drawing import styled
from cnnjax.report.heading import Links
from cnnjax.report.heat_maps import heat_map
from cnnjax.report.inspection import exciting_patches, signals
from cnnjax.report.run_report import Focus, build_run_report
from cnnjax.statistics.findings import Findings
from cnnjax.tracking.location import Location
from tests.helpers import (
    TINY,
    Runs,
    assert_close,
    bars,
    train,
)
from tests.statistics.trials import repeats

CLASSES = np.array(["<script>alert(1)</script>", "$a_{b$ 猫", "=1+1"])
TITLE = "<i>pools</i> & more"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("report")):
        images, labels = bars()
        np.savez("bars.npz", x=images, y=CLASSES[labels])
        grid = {"pool": ["max", "l2"], "window": [3, 99], "seed": [0, 1], "model.name": ["=cmd()"]}
        cj.run_sweep(grid, "npz", path="bars.npz", **TINY, **{"tracking.name": TITLE})
        return Path.cwd()


def test_the_report(project, shell, monkeypatch):
    monkeypatch.chdir(project)
    printed = shell("report", "--out", "out/page.html").stdout
    page, runs = Path("out/page.html").read_text(), Runs()
    assert re.search(r"pool=(max|l2) .* pool=(max|l2).*2 seeds", printed)
    assert "window=99 seed=1 name==cmd(): invalid (conv1: a 99×99 window" in printed

    assert "&lt;i&gt;pools" in page
    assert "data.path=bars.npz" in page
    assert "train.epochs=2 model.pool=max,l2 model.window=3,99 seed=0,1" in page
    assert not re.search("<script|<i>|https?:", page)
    pictures = {
        title: base64.b64decode(svg)
        for svg, title in re.findall(r'base64,(.*?)" alt="(.*?)"', page)
    }
    assert {"Effects", "Learning curves", "pool and window", "Receptive fields"} <= set(pictures)
    assert {"Filters of conv1", "Activation and δ maps", "The most confident mistakes"} <= set(
        pictures
    )
    texts = set(ElementTree.fromstring(pictures["Confusion matrix"]).itertext())
    assert {"<script>alert(1)<…", "$a_{b$ 猫"} <= texts

    frame, table = cj.results(), pd.read_csv("out/page.csv")
    assert frame["outcome"].tolist() == ["finished"] * 4 + ["invalid"] * 4
    assert frame["val_accuracy"][:4].is_monotonic_decreasing
    assert table["run_id"][:4].tolist() == frame["run_id"][:4].tolist()
    assert (set(frame["model.name"]), set(table["model.name"])) == ({"=cmd()"}, {"'=cmd()"})
    findings = cj.write_report("out/page.html").findings
    page = Path("out/page.html").read_text()
    attached = runs.client.download_artifacts(runs.sweeps[0].info.run_id, "report.html")
    assert Path(attached).read_text() == page
    assert len(runs.client.list_artifacts(findings.recommended.run_id, "pictures")) == 7


def test_a_sweeps_own_run_holds_its_answer_as_soon_as_it_ends():
    runs = cj.run_sweep({"lr": [1e-6, 0.03]}, bars(), **TINY | {"epochs": 5})
    assert runs[0].name == "lr=0.03"
    assert "Recommended: lr=0.03" in Runs().sweeps[0].data.tags["mlflow.note.content"]


def test_split_seeds_halving_and_a_run_without_validation_each_get_a_report():
    settings = TINY | {"lr": 0.03, "epochs": 5}
    cj.run_sweep({"pool": ["max", "l2"], "split_seed": [0, 1, 2]}, bars(), **settings)
    findings = cj.write_report("a.md").findings
    assert list(findings.effects) == ["pool"]
    assert findings.effects["pool"][0].difference.count == len(findings.analysis.samples) == 3
    cj.run_sweep({"pool": ["max", "l2"]}, bars(), **settings, after=[4], seed=1)
    assert "compare all of them after epoch 4" in repr(cj.write_report("a.md"))
    cj.train(bars(), **settings, refit=True)
    assert "No trial has a validation score" in repr(cj.write_report(data=bars()))
    assert "Confusion matrix" in Path("report.html").read_text()


def test_a_report_replaces_only_files_that_were_named_or_are_its_own(project, shell):
    store = f"tracking.uri={project}/mlflow.db"
    for name in "report.html", "report-2.csv":
        Path(name).write_text("mine")
    for _ in range(2):
        assert "report-2.html and report-2-2.csv" in shell("report", store).stdout
    assert Path("report.html").read_text() == Path("report-2.csv").read_text() == "mine"
    refusal = shell("report", store, "--out", "fig.docx")
    assert (refusal.returncode, Path("fig.docx").exists()) == (1, False)
    assert "ends in .html" in refusal.stderr


def test_figures_and_tables_for_a_paper(project, shell):
    store = f"tracking.uri={project}/mlflow.db"
    Path("paper").mkdir()
    Path("paper/curves.svg").write_text("mine")
    for _ in range(2):
        assert shell("report", store, "--paper", "paper", "--out", "all.pdf").returncode == 0
    assert sorted(file.name for file in Path("paper").glob("*-*")) == ["curves-2.svg"]
    assert Path("paper/curves.svg").read_text() == "mine"
    pages = len(re.findall(rb"/Type /Page\b", Path("all.pdf").read_bytes()))
    assert pages == len(list(Path("paper").glob("*.pdf"))) >= 10
    assert Path("paper/effects.pdf").read_bytes().startswith(b"%PDF")
    assert ElementTree.parse("paper/effects.svg").getroot().tag.endswith("svg")
    assert "\\begin{tabular}" in Path("paper/ranking.tex").read_text()
    assert "| pool=max window=3" in Path("paper/ranking.md").read_text()


def test_each_row_leads_to_its_run_and_the_sweep_keeps_a_users_note(project, shell, monkeypatch):
    monkeypatch.chdir(project)
    findings, runs = cj.write_report().findings, Runs()
    ids = re.findall(r"cnnjax predict (\w+) IMAGE", Path("report.html").read_text())
    assert ids == [design.run_id[:8] for design in findings.designs]
    assert cj.load(ids[1]).classes == tuple(sorted(CLASSES))
    (sweep,), note = runs.sweeps, "mlflow.note.content"
    assert findings.headline in sweep.data.tags[note]
    runs.client.set_tag(sweep.info.run_id, note, "mine")
    cj.write_report()
    assert Runs().sweeps[0].data.tags[note] == "mine"
    runs.client.delete_tag(sweep.info.run_id, note)


def test_on_a_server_a_run_has_a_link_without_the_password():
    links = Links(Location.of("https://me:secret@mlflow.example/"), "7")
    assert links.address("abc").startswith("https://mlflow.example/#/experiments/7/runs/abc?")
    assert "secret" not in links.command("abc")


def test_a_heat_map_of_noise_is_nearly_one_colour():
    def colour_range(gain):
        points = itertools.product(range(2), range(3))
        designs = [
            repeats(0.8 + gain * pool, noise=0.05, window=w, pool=pool) for w, pool in points
        ]
        picture = heat_map(Findings.of([run for own in designs for run in own]), "window", "pool")
        (image,) = picture.figure.axes[0].images
        return np.ptp(image.norm(image.get_array()))

    assert colour_range(0) < 0.4
    assert colour_range(0.08) == pytest.approx(1)


@pytest.mark.parametrize("seeds", [1, 3])
def test_captions_speak_only_of_what_is_drawn(seeds):
    designs = [repeats(0.7 + n / 10, seeds, cost=1 + n, curve=[0.7], pool=n) for n in range(2)]
    findings = Findings.of([run for own in designs for run in own])
    captions = {own.name: own.caption for own in sweep_plots.sweep_pictures(findings, lambda t: t)}
    assert ("Bars" in captions["effects"]) == ("in colour" in captions["curves"]) == (seeds > 1)
    assert ("could be noise" in captions["parameters"]) == (seeds == 1)
    assert "grey" not in captions["effects"]
    assert captions["curves"].startswith("One epoch")


def test_skips_are_drawn_and_a_deep_network_stays_small():
    net = cj.design("vgg_small", channels=[4], residual=True, pool="blur", head="avg")
    merge = next(stage for stage in stages_of(cj.summarize(net)) if stage.kind == "residual")
    assert [stage.name for stage in merge.inputs] == ["conv2", "skip1"]
    assert architecture(cj.summarize(cj.design("resnet50"))).figure.get_figheight() < 11
    run = train(model="vgg_small", residual=True, pool="blur", head="avg", epochs=1)
    focus = Focus(data=lambda own: loader({"source": "arrays"}, bars(), {}))
    titles = [picture.title for picture in build_run_report("", run.model, None, focus).pictures]
    assert "What excites the filters of conv2" in titles


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page_fits_a_phone_and_a_forced_dark_mode_leaves_its_pictures_alone(project):
    from PIL import Image
    from playwright.sync_api import sync_playwright

    (file, _) = cj.write_report(uri=f"{project}/mlflow.db").files
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        shots = []
        for dark in False, True:
            page = browser.new_page(viewport={"width": 390, "height": 800})
            session = page.context.new_cdp_session(page)
            session.send("Emulation.setAutoDarkModeOverride", {"enabled": dark})
            page.goto(file.absolute().as_uri())
            frames = page.locator(".frame").all()
            shots.append(
                [np.array(Image.open(io.BytesIO(own.screenshot())), int) for own in frames]
            )
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.locator(".headline").bounding_box()["y"] < 300
        rights = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
        assert max(page.locator("td").evaluate_all(rights)) <= 390
        scrolling = "frames => frames.filter(own => own.scrollWidth > own.clientWidth).length"
        assert page.locator(".frame").evaluate_all(scrolling) == page.locator(".wide").count()
        scales = "images => images.map(image => image.width / image.naturalWidth)"
        assert min(page.locator("img").evaluate_all(scales)) > 0.74
    for light, forced in zip(*shots, strict=True):
        assert np.abs(light - forced)[2:-2, 2:200].mean() < 1


def test_a_checkpoint_is_pictured_with_a_chosen_image(shell):
    from PIL import Image

    train(channels=[]).model.save("dense.safetensors")
    Image.new("RGB", (30, 20), "red").save("a.png")
    assert shell("report", "--run", "dense.safetensors", "--image", "a.png").returncode == 0
    page = Path("report.html").read_text()
    assert "Activation and δ maps" in page
    assert "need the training data" in page
    cj.write_report(run="dense.safetensors", data=bars())
    assert "Confusion matrix" in Path("report.html").read_text()


def test_moved_data_needs_only_its_new_path(shell):
    images, labels = bars()
    np.savez("old.npz", x=images, y=labels)
    cj.train("npz", path="old.npz", **TINY).model.save("alone.safetensors")
    Path("old.npz").rename("new.npz")
    assert shell("report", "--run", "best", "data.path=new.npz").returncode == 0
    assert "Confusion matrix" in Path("report.html").read_text()
    with pytest.raises(cj.CnnjaxError, match="path needs a source too"):
        cj.write_report(run="alone.safetensors", path="new.npz")


def test_pictures_keep_their_size_with_200_trials_and_100_classes_in_colour():
    rng = np.random.default_rng(0)
    data = rng.integers(0, 256, (600, 8, 8, 3), np.uint8), np.arange(600) % 100
    run = train(data, epochs=1)
    grid = [{"lr": str(lr), "hidden": str(units)} for lr in range(20) for units in range(10)]
    findings = Findings.of(
        [
            dataclasses.replace(
                run,
                settings=settings,
                run_id=str(at),
                read_file=None,
                metrics=run.metrics | {"best_val_accuracy": rng.random(), "parameters": 1 + at},
            )
            for at, settings in enumerate(grid)
        ]
    )
    focus = Focus(data=lambda own: loader({"source": "arrays"}, data, {}))
    with styled():
        pictures = build_run_report("run", run.model, None, focus).pictures
        pictures += sweep_plots.sweep_pictures(findings, lambda trial: trial)
    assert len(pictures) == 11
    for picture in pictures:
        size = re.search(rb'width="([\d.]+)pt" height="([\d.]+)pt"', picture.svg).groups()
        assert max(map(float, size)) < 900, picture.name
        assert picture.svg.count(b"<text") < 120, picture.name


def test_the_delta_map_at_the_pixels_is_the_gradient_of_the_loss():
    model, image = train().model, bars(1)[0][0, ..., None]

    def loss(x):
        return optax.softmax_cross_entropy_with_integer_labels(
            cj.apply(model.network, model.params, x), 1
        )

    want = jax.jit(jax.grad(loss))(model.inputs(image)[0])
    assert_close(signals(model, image, 1).deltas[0], np.array(want))


def test_the_most_exciting_patch_is_the_one_that_matches_the_filter():
    net = cj.Network((9, 9, 1), [cj.Conv(1, 3, 2, 1, bias=False), cj.Dense(2)])
    cross = np.float32([[0, 1, 0], [1, 1, 1], [0, 1, 0]])[..., None]
    scaling = train(standardize=False).model.scaling
    model = cj.Model(net, {"conv1": {"w": cross[..., None]}}, ("a", "b"), scaling)
    images = np.zeros((70, 9, 9, 1), np.uint8)
    images[66, 3:6, 5:8] = 200 * cross
    assert (exciting_patches(model, images, "conv1", [0], 2)[0, 0] == 200 * cross).all()
