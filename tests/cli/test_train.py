import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import TINY_OVERRIDES, Runs, cnnjax, save_bars

CALLBACK = """
from hydra.experimental.callback import Callback

class Note(Callback):
    def on_job_end(self, config, job_return, **kwargs):
        value = job_return.return_value if job_return.status.name == "COMPLETED" else "failed"
        print("callback", config.model.window, value)
"""


def test_impossible_trials_are_all_named_first_and_the_rest_are_ordinary_hydra_jobs():
    save_bars()
    Path("note.py").write_text(CALLBACK)
    extras = [
        "+hydra.callbacks.note._target_=note.Note",
        "hydra.sweep.dir=jobs",
        "hydra.job.chdir=true",
    ]
    output = cnnjax(
        "train",
        "-m",
        *TINY_OVERRIDES,
        "model.window=3,99,5,98",
        "train.epochs=2",
        *extras,
        status=1,
    )
    before_training = output.partition("train_loss")[0]
    assert "window=99: conv1: a 99×99 window does not fit" in before_training
    assert "window=98: conv1: a 98×98 window does not fit" in before_training
    runs = Runs()
    assert (sorted(runs.named), runs.statuses()) == (["window=3", "window=5"], ["FINISHED"] * 2)
    assert f"callback 5 {runs.named['window=5'].data.metrics['best_val_accuracy']}" in output
    assert "callback 98 failed" in output
    assert "model.window=5" in Path("jobs/2/.hydra/overrides.yaml").read_text()
    assert "epoch 2: train_loss" in Path("jobs/2/train.log").read_text()
    assert "cnnjax ui" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["model.pool=mox", "model.name=${data.source}"],
            "unknown pool 'mox'; did you mean 'max'?",
        ),
        (
            ["-m", "seed=0,1", "model.stride=0"],
            "conv1: stride must be a whole number of at least 1",
        ),
    ],
)
def test_a_bad_setting_gets_one_message_and_no_run(arguments, message):
    (line,) = cnnjax("train", *arguments, status=1).splitlines()
    assert message in line
    assert not Path("mlflow.db").exists()


def test_a_terminal_gets_a_bar_and_then_the_trials_best_first():
    termios = pytest.importorskip("termios")
    save_bars()
    ours, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    sweep = ["-m", *TINY_OVERRIDES, "optimizer.lr=0,0.03,0.00001", "tracking.enabled=false"]
    command, shown = [sys.executable, "-m", "cnnjax", "train", *sweep], b""
    with (
        subprocess.Popen(command, stdout=terminal, stderr=terminal),
        os.fdopen(ours, "rb", 0) as screen,
    ):
        os.close(terminal)
        with contextlib.suppress(OSError):  # how Linux ends a terminal
            while part := screen.read(4096):
                shown += part
    assert re.search(rb"Training: +\d+%\|", shown)
    assert b"train_loss" not in shown
    rows = re.findall(rb"^ *\d +lr=(\S+) +([\d.]+)", shown, re.MULTILINE)
    assert rows[0][0] == b"0.03"
    assert float(rows[0][1]) > float(rows[1][1]) >= float(rows[2][1])
