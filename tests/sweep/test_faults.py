"""Real processes, real signals and a real MLflow store."""

import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import joblib
import psutil
import pytest

from tests.helpers import (
    TINY_OVERRIDES,
    Runs,
    assert_close,
    cnnjax,
    finish,
    save_bars,
    start,
    tracking_server,
    unused_port,
    wait_until,
)

KILLS = int(os.environ.get("CNNJAX_KILLS", "5"))
EPOCHS = 20 * KILLS
SWEEP = ["train", "-m", *TINY_OVERRIDES, "model.pool=max,avg", "seed=0,1", f"train.epochs={EPOCHS}"]
SWEEP += ["model.dropout=0.1", "augment.shift=1"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    save_bars(folder, count=3000)
    cnnjax(*SWEEP, cwd=folder)
    return Runs(folder=folder)


@pytest.fixture(autouse=True)
def data(in_empty_folder):
    save_bars(count=3000)


def assert_same_runs(runs, reference):
    assert runs.statuses() == reference.statuses()
    assert [sweep.info.status for sweep in runs.sweeps] == ["FINISHED"]
    for name, run in reference.named.items():
        assert runs.curve(runs.named[name]) == reference.curve(run)
        assert len(runs.curve(runs.named[name], "test_accuracy")) == 1
        assert_close(runs.weights(runs.named[name]), reference.weights(run), 0)


def read_until(process, text, times=1):
    matches = (line for line in process.stdout if text in line)
    return len(list(itertools.islice(matches, times))) == times


def stop(process, number):
    """Send a signal, and check that nothing outlives the command."""
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    output = process.communicate(timeout=60)[0]
    assert not psutil.wait_procs(children, timeout=5)[1]
    assert "Traceback" not in output, output


def test_the_same_command_carries_on_after_each_kind_of_signal(undisturbed):
    for number, status in (signal.SIGINT, 130), (signal.SIGKILL, -9), (signal.SIGTERM, 143):
        process = start(*SWEEP)
        assert read_until(process, "train_loss", 30)
        stop(process, number)
        assert process.returncode == status
        if number != signal.SIGKILL:
            assert "RUNNING" not in [run.info.status for run in Runs().all]
    assert "resuming after epoch" in cnnjax(*SWEEP)
    assert_same_runs(Runs(), undisturbed)


def test_a_signal_during_an_import_ends_the_command_cleanly():
    """Compiled modules turn an exception in their import into an abort, or into another error."""
    module = "import signal\ntry:\n    signal.raise_signal(signal.SIGTERM)\nfinally:\n    1 / 0\n"
    Path("fragile.py").write_text(module)
    assert cnnjax("summary", "model.imports=fragile", status=143) == "Stopped.\n"


def wait_for_writes(process, count):
    """Until the store has changed this many times, or has fallen quiet."""
    store, stamps, quiet = Path("mlflow.db"), set(), time.monotonic() + 60
    while len(stamps) <= count and time.monotonic() < quiet and process.poll() is None:
        if store.exists() and (stamp := store.stat().st_mtime_ns) not in stamps:
            quiet = time.monotonic() + 5
            stamps.add(stamp)
        time.sleep(0.001)


def statuses_left():
    """From a copy, so that cnnjax itself meets any write that was cut off."""
    with tempfile.TemporaryDirectory() as copy:
        files = [shutil.copy(file, copy) for file in Path().glob("mlflow.db*")]
        return set(Runs(folder=copy).statuses() if files else [])


@pytest.mark.slow
def test_kills_at_random_moments(undisturbed):
    """While it starts or makes the store, between epochs, and in the midst of MLflow's writes."""
    rng, killed, seen = random.Random(0), 0, set()
    for number in range(KILLS):
        process = start(*SWEEP, pipesize=4096)  # once it is full, MLflow catches up with training
        if number % 5 == 0:
            time.sleep(rng.uniform(0.3, 4))
        else:
            read_until(process, "train_loss", rng.randint(1, 70))
        if number % 5 in (1, 3, 4):
            wait_for_writes(process, rng.randint(1, 70))
        if process.poll() is None:  # a fast machine may outrun a late kill
            for child in psutil.Process(process.pid).children()[: number % 2]:
                child.kill()  # MLflow's writer, which would otherwise finish its write
            stop(process, signal.SIGKILL)
            killed += 1
            seen |= statuses_left()
    assert killed > KILLS / 2
    assert "RUNNING" in seen
    cnnjax(*SWEEP)
    assert_same_runs(Runs(), undisturbed)


@pytest.mark.slow
def test_four_commands_at_once_on_a_new_store(undisturbed):
    others = [
        ["train", *TINY_OVERRIDES, f"seed={seed}", "tracking.experiment=other"] for seed in (7, 8)
    ]
    for process in [start(*command) for command in (SWEEP, SWEEP, *others)]:
        finish(process)
    runs = Runs()
    assert runs.statuses() == ["FINISHED"] * 6
    other = runs.client.get_experiment_by_name("other").experiment_id
    runs.trials, runs.sweeps = (
        [r for r in own if r.info.experiment_id != other] for own in (runs.trials, runs.sweeps)
    )
    assert_same_runs(runs, undisturbed)


@pytest.mark.slow
def test_a_server_that_drops_out_loses_nothing_and_learns_no_secret(undisturbed):
    port, secrets = unused_port(), {"SOME_API_KEY": "hunter3"}
    command = [*SWEEP, f"tracking.uri=http://me:hunter2@127.0.0.1:{port}"]
    with tracking_server(port):
        process = start(*command, "tracking.retry_seconds=1", env=secrets)
        assert read_until(process, "train_loss", 30)
    output = finish(process, status=1)
    assert "the same command delivers it" in output
    with tracking_server(port):
        process = start(*command, env=secrets)
        assert read_until(process, "resuming")
    with tracking_server(port) as uri:
        rest = finish(process)
        assert "train_loss" not in rest
        assert_same_runs(Runs(uri), undisturbed)
    written = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert b"hunter" not in written + (output + rest).encode()


@pytest.mark.slow
def test_a_full_disk_loses_no_finished_training(undisturbed):
    """A limit on file sizes refuses writes just as a full disk does."""
    if not hasattr(psutil, "RLIMIT_FSIZE"):
        pytest.skip("needs Linux")
    process = start(*SWEEP, "tracking.retry_seconds=1")
    wait_until(Path("mlflow.db").exists)
    assert read_until(process, "train_loss", 20)
    for writer in (command := psutil.Process(process.pid)), *command.children():
        writer.rlimit(psutil.RLIMIT_FSIZE, (100, 100))
    output = finish(process, status=1)
    assert "error: cannot" in output, output[-600:]
    cnnjax(*SWEEP)
    assert_same_runs(Runs(), undisturbed)


@pytest.mark.slow
def test_decoding_workers_die_with_their_command():
    code = """
from cnnjax.data import Preparation, decoding
from PIL import Image
Image.new("L", (4, 4)).save("a.png")
decoding.WORTH_PROCESSES = 0
for block in decoding.decode_files(["a.png"] * 10**6, Preparation((4, 4, 1))):
    print("block", flush=True)
"""
    process = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)
    assert read_until(process, "block", 4)
    assert psutil.Process(process.pid).children() or joblib.cpu_count() == 1
    stop(process, signal.SIGKILL)


@pytest.mark.slow
def test_a_closed_pipe_costs_no_training_and_a_killed_commands_runs_are_ended(undisturbed):
    killed = start(*SWEEP, "optimizer.lr=0.001", "train.epochs=9999")
    # Training does not wait for MLflow, so its output says nothing about what the store holds.
    for _ in killed.stdout:
        if Path("mlflow.db").exists() and "RUNNING" in Runs().statuses():
            break
    stop(killed, signal.SIGKILL)
    assert "RUNNING" in Runs().statuses()
    process = start(*SWEEP)
    assert read_until(process, "train_loss")
    process.stdout.close()
    process.wait(200)
    runs = Runs()
    assert runs.statuses().count("FINISHED") == 4
    assert "RUNNING" not in [run.info.status for run in runs.all]


@pytest.mark.slow
def test_submitit_jobs_die_with_their_command():
    process = start(*SWEEP, "hydra/launcher=submitit_local", "train.epochs=9999", "seed=0")
    wait_until(lambda: len(list(Path(".cnnjax").rglob("checkpoint.safetensors"))) == 2)
    stop(process, signal.SIGKILL)
