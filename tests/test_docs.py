"""The examples in the docs run as written, and the reference leaves no key out."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnjax.cli import EXAMPLE
from cnnjax.config import KEYS
from tests.helpers import Runs, bars, cnnjax

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def test_every_key_is_documented():
    text = "".join(page.read_text() for page in DOCS.glob("*.md"))
    set_by_presets = {"data.source", "model.name", "model.stack", "optimizer.name"}
    assert [key for key in KEYS if key not in text and key not in set_by_presets] == []


def test_links_lead_somewhere():
    for page in ROOT / "README.md", *DOCS.glob("*.md"):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.slow
def test_the_readmes_sweep():
    assert EXAMPLE in (ROOT / "README.md").read_text()
    cnnjax(*EXAMPLE.split()[1:])
    runs = Runs()
    assert runs.statuses() == ["FINISHED"] * 12
    best = max(runs.trials, key=lambda run: run.data.metrics["best_val_accuracy"])
    assert best.data.metrics["test_accuracy"] >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["configuration", "python", "delta-rules", "data", "sweeps", "compare", "report"]
)
def test_examples(page):
    for number, (image, label) in enumerate(zip(*bars(90), strict=True)):
        folder = Path(["pets/cat", "pets/dog", "new_photos"][label])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.dstack([image] * 3)).save(folder / f"{number}.jpg")
    scripts = {"python": "", "sh": ""}
    for language, code in re.findall(
        r"```(\w+)\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.S
    ):
        if file := re.match(r"# (\w+\.\w+)\n", code):
            Path(file[1]).write_text(code)
        elif language in scripts:
            scripts[language] += code
    assert any(scripts.values())
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([sys.executable, "-c", scripts["python"]], check=True)
    subprocess.run(["bash", "-ec", scripts["sh"]], check=True, env=os.environ | path)
