import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cnnjax import cli
from cnnjax.cli import launch
from cnnjax.cli.table import trial_table
from cnnjax.tracking.records import Outcome, Result
from tests.helpers import TINY_OVERRIDES, Runs, bars, cnnjax, save_bars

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
    assert re.search(rb"loss [\d.]+, val [\d.]+% \(lr=[\d.e-]+\)", shown)
    assert b"train_loss" not in shown
    assert shown.index(b"Recommended: lr=0.03") > shown.index(b"val %")
    assert b"predict best" not in shown
    rows = re.findall(rb"^ *\d +lr=(\S+) +([\d.]+)", shown, re.MULTILINE)
    assert rows[0][0] == b"0.03"
    assert float(rows[0][1]) > float(rows[1][1]) >= float(rows[2][1])


UNTRACKED = [*TINY_OVERRIDES, "model.window=3", "train.epochs=2", "tracking.enabled=false"]


def test_a_model_that_always_gives_the_commonest_answer_is_called_that(shell):
    images = np.random.default_rng(0).integers(0, 256, (2000, 10, 10), np.uint8)
    np.savez("bars.npz", x_train=images, y_train=np.arange(2000) % 20 == 0)
    output = shell("train", *UNTRACKED).stdout
    assert output.startswith("2,000 images in 2 classes at 10×10×1")
    assert re.search(r"val %  balanced.*\n.*\n1  one_conv  95.00 +50.00", output)
    assert "The commonest class is 95.0% of the validation images" in output
    assert "one_conv gives one answer for every validation image." in output


@pytest.mark.parametrize(
    ("accuracy", "words"), [(0.45, "no better than"), (0.55, "within noise of"), (0.6, "")]
)
def test_a_result_at_chance_is_called_that(accuracy, words):
    metrics = {"val_classes": 2, "val_classes_predicted": 2, "val_images": 100}
    metrics |= {"val_majority_share": 0.5, "best_val_accuracy": accuracy}
    caveat = Result("a", {}, Outcome.FINISHED, metrics=metrics).caveat
    assert caveat == (words and f"is {words} always giving the commonest answer (50.0%)")


def test_published_test_images_that_were_trained_on_are_named_and_scored_apart(shell):
    images, labels = bars(330)
    wrong = (labels[300:] + 1) % 3  # so that only the copies can be right
    test = np.r_[images[:30], images[300:]], np.r_[labels[:30], wrong]
    for split, arrays in {"train": (images[:300], labels[:300]), "t10k": test}.items():
        for name, array in zip(("images-idx3", "labels-idx1"), arrays, strict=True):
            shape = np.squeeze(array).shape
            header = bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes()
            Path(f"{split}-{name}-ubyte").write_bytes(header + array.astype("u1").tobytes())
    published = ["data=mnist", "data.path=.", "model.window=3", "tracking.enabled=false"]
    result = shell("train", *published, "train.epochs=30", "optimizer.lr=0.02")
    whole, without = re.search(
        r"no copies.*\n.*\n1  \S+ +\S+ +(\S+) +(\S+)", result.stdout
    ).groups()
    assert float(whole) > 40 > 15 > float(without)
    assert "with a copy among the training images: 30." in result.stdout
    assert "cop" in result.stderr


def test_a_norm_that_would_see_one_value_is_refused(shell):
    save_bars()
    result = shell("train", *UNTRACKED, "model.hidden=[4]", "model.norm=true", "train.batch_size=1")
    assert (result.returncode, "one value for each channel" in result.stderr) == (1, True)


@pytest.mark.parametrize("name", ["stride=1 window=3 pool=max", "stride=1 " * 9 + "x" * 40])
@pytest.mark.parametrize("crowded", [False, True])
def test_the_table_fits_a_narrow_terminal(monkeypatch, name, crowded):
    metrics = {"best_val_accuracy": 0.97, "best_val_loss": 0.1, "test_accuracy": 1}
    metrics |= {"best_epoch": 10, "parameters": 21_289_730}
    if crowded:
        metrics |= {"val_majority_share": 0.7, "val_classes": 2, "best_val_balanced_accuracy": 1}
        metrics |= {"test_accuracy_without_copies": 0.9}
    results = [Result(name, {}, Outcome.FINISHED, "", metrics, [], "a" * 32, True)] * 12
    results += [Result(name, {}, Outcome.INTERRUPTED, run_id="b" * 32)] * crowded
    monkeypatch.setenv("COLUMNS", "300")
    assert "a" * 32 in trial_table(results)
    monkeypatch.setenv("COLUMNS", "80")
    table = trial_table(results)
    assert max(map(len, table.splitlines())) <= 80
    assert table.count("x") == name.count("x") * len(results)
    assert all((word in table) == crowded for word in ("balanced", "no copies", "interrupted"))


def test_train_starts_without_the_analysis():
    code = "import sys, cnnjax.cli.launch; assert 'cnnjax.statistics.analysis' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_closed_pipe_ends_a_command_where_there_is_no_sigpipe(monkeypatch, shell):
    def closed(arguments):
        raise BrokenPipeError

    monkeypatch.delattr(signal, "SIGPIPE", raising=False)
    monkeypatch.setattr(cli, "_dispatch", closed)
    monkeypatch.setattr(os, "_exit", sys.exit)
    with pytest.raises(SystemExit, match="141"):
        shell("summary")


def test_a_job_returns_its_own_metric():
    history = [{"val_accuracy": 0.9, "val_balanced_accuracy": score} for score in (0.6, 0.5)]
    result = Result("a", {}, Outcome.FINISHED, history=history, metric="balanced_accuracy")
    assert launch._objective(result, ()) == 0.6
