import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from experiments.gpu import checks
from experiments.gpu.hlo import step_kernels

ROOT = Path(__file__).parents[2]
HLO = """
%fused (a: f32[4]) -> f32[4] {
  ROOT %n = f32[4]{0} negate(%a)
}

%inner (a: f32[4]) -> f32[4] {
  ROOT %c = (bf16[2,3]{1,0}, u8[999]{0}) custom-call(%a), feature_group_count=16
}

%body (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  %f = (f32[4]{0}, pred[5]{0}, s8[7]{0}) fusion(%a), calls=%fused
  %w = f32[4]{0} while(%a), body=%inner, backend_config={"known_trip_count":{"n":"2"}}
  ROOT %t = (f32[4]{0}) tuple(%f)
}

ENTRY %main (a: f32[4]) -> f32[4] {
  %before = f32[4]{0} copy(%a)
  ROOT %w = f32[4]{0} while(%a), body=%body
}
"""
FAULTY = """
import pathlib, subprocess, sys
from experiments.gpu.record import Measurement, record

def slow():
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    pathlib.Path("pid").write_text(str(child.pid))
    child.wait()

sides = {"cnnjax": lambda: 2.0, "slow": slow, "broken": lambda: 1 / 0, "peer": lambda: 5.0}
plan = [Measurement("row", *side) for side in sides.items()]
print(record(plan, pathlib.Path("out"), float(sys.argv[1]), 1))
"""


def python(*arguments, path=""):
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{path}"}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_a_steps_kernels_are_those_of_the_loop():
    counts = [(own.written_bytes, own.is_grouped_convolution) for own in step_kernels(HLO)]
    assert counts == [(16 + 5 + 7, False), (12, True), (12, True)]


def test_a_slow_or_broken_side_costs_only_its_own_result():
    assert python("-c", FAULTY, "60").stdout.splitlines() == [
        "row: cnnjax: 2.00 s",
        "row: slow: FAILED: stopped after 1 s",
        "row: broken: FAILED: ZeroDivisionError: division by zero",
        "row: peer: 5.00 s (2.50×)",
        "False",
    ]
    assert python("-c", FAULTY, "0").stdout.splitlines()[:4] == [
        "row: cnnjax: 2.00 s",
        "row: slow: not reached",
        "row: broken: not reached",
        "row: peer: 5.00 s (2.50×)",
    ]
    pid = int(Path("pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_a_rehearsal_needs_neither_hydra_nor_mlflow_nor_tfds(tmp_path):
    pytest.importorskip("torch")
    for name in "hydra", "omegaconf", "mlflow", "tensorflow_datasets", "mlxtend", "simplejpeg":
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    words = "lowering gpu", "the grid: cnnjax, no tiles", "cold"
    finished = python("-m", "experiments.gpu", "--rehearse", *words, path=tmp_path)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    check, *times = map(json.loads, Path("rehearsal.jsonl").read_text().splitlines())
    assert check["result"].startswith("passed")
    assert [own["side"] for own in times] == ["cnnjax", "PyTorch", "cnnjax, no tiles"]
    assert all(own["result"] > 0 for own in times)


def test_the_devices_checks_notice_a_step_that_is_slightly_too_long():
    trials = [{"model": "mlp", "hidden": [4]}]
    right, wrong = (checks.trained(checks.fresh([trials[0] | {"lr": lr}])) for lr in (0.01, 0.0103))
    assert checks.agree(right, right, trials).startswith("passed")
    with pytest.raises(AssertionError, match="is off by"):
        checks.agree(wrong, right, trials)
