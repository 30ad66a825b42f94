"""Every study runs briefly on the ordinary loop, and the results page is built from them."""

import struct
from pathlib import Path

import numpy as np
import pytest

from cnnjax.config.presets import presets
from cnnjax.tracking.location import Location
from cnnjax.tracking.store import reading
from experiments import results
from experiments.benchmark import timing, workloads
from tests.helpers import Runs, cnnjax

pytestmark = pytest.mark.slow
NIELSEN = ",".join(
    f"nielsen/{name}" for name in ("dense", "one_conv", "two_conv", "relu", "dropout")
)
NARROWED = {
    "nielsen": [f"variant={NIELSEN}"],
    "design_grid": ["model.window=3", "model.pool=l2"],
}


def save_noise():
    """As the IDX files of MNIST, and as the binary batches of CIFAR-10."""
    rng, labels = np.random.default_rng(0), np.arange(60, dtype="u1") % 10
    Path("noise").mkdir()
    for idx in "train", "t10k":
        images = struct.pack(">4I", 2051, 60, 28, 28) + rng.bytes(60 * 28 * 28)
        Path(f"noise/{idx}-images-idx3-ubyte").write_bytes(images)
        Path(f"noise/{idx}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 2049, 60) + labels.data
        )
    for cifar in "test_batch", *(f"data_batch_{number}" for number in range(1, 6)):
        rows = np.c_[labels, rng.integers(0, 256, (60, 3072), np.uint8)][:20]
        Path(f"noise/{cifar}.bin").write_bytes(rows.tobytes())


def test_every_experiment_runs_and_reaches_the_results_page():
    save_noise()
    names, brief = presets("experiment"), ["data.path=noise", "train.epochs=1", "seed=0"]
    assert set(names) == {row.experiment for row in results.ROWS} | set(results.STUDIES)
    for name in names:
        cnnjax("train", f"experiment={name}", *brief, *NARROWED.get(name, []))
    cnnjax("train", "experiment=nielsen", "variant=nielsen/shifts", *brief)
    assert set(Runs().statuses()) == {"FINISHED"}
    with reading(Location.of()) as store:
        assert not results.trials_for(store, results.Row("lenet5", "", data="cifar10"))
    page = results.page(Location.of(), "a test")
    assert "nmeasured" not in page
    assert page.count("**missed**") == sum(bool(row.goal or row.published) for row in results.ROWS)


@pytest.mark.parametrize("side", ["cnnjax_steps", "plain_steps"])
def test_the_benchmarks_own_sides_still_run(side):
    work = workloads.workload((8, 8, 1), 4, {"window": 3}) | {"steps": 2}
    assert timing.jax_side(side, work).value > 0
