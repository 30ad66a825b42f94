"""Using a model asks little of the machine, and leaves JAX's own choices alone."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.data.samples import noise, save
from tests.helpers import cnnjax

FIXTURE = Path(__file__).with_name("format1.safetensors")
SHOW_ENVIRONMENT = """
import json, os, runpy, jax
before = dict(os.environ)  # JAX sets some for itself
try:
    runpy.run_module("cnnjax", run_name="__main__")
finally:
    print(json.dumps(dict(os.environ.items() - before.items())))
"""


def test_predict_works_where_no_cache_can_be_made():
    save(noise(1)[0], "image.png")
    Path("file").touch()  # not even root can make a folder in it
    assert "\nimage.png," in cnnjax("predict", FIXTURE, "image.png", env={"CNNJAX_CACHE": "file"})


def test_a_command_leaves_a_gpus_memory_and_a_tpus_settings_to_others():
    save(noise(1)[0], "image.png")
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("XLA_", "TPU_"))}
    command = [sys.executable, "-c", SHOW_ENVIRONMENT, "predict", FIXTURE, "image.png"]
    output = subprocess.run(command, env=plain, capture_output=True, text=True, check=True).stdout
    changed = json.loads(output.splitlines()[-1])
    assert changed["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert "TPU_SKIP_MDS_QUERY" not in changed
    assert changed["XLA_FLAGS"].startswith("--xla_backend_extra_options=xla_cpu_")
    assert " " not in changed["XLA_FLAGS"]
