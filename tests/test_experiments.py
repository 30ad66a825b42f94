"""Every study runs briefly on the ordinary loop, and the results page is built from them."""

import numpy as np
import pytest

from cnnjax.config import presets
from cnnjax.tracking.location import Location
from experiments import results
from tests.helpers import Runs, cnnjax

pytestmark = pytest.mark.slow
NIELSEN = ",".join(sorted({f"nielsen/{row.variant}" for row in results.ROWS if row.variant}))
NARROWED = {
    "nielsen": [f"variant={NIELSEN}"],
    "design_grid": ["model.window=3", "model.pool=l2"],
    "cifar10_fast": ["data.shape=[32,32,3]"],
}


def test_every_experiment_runs_and_reaches_the_results_page():
    rng = np.random.default_rng(0)
    np.savez("noise.npz", x=rng.integers(0, 256, (60, 28, 28), np.uint8), y=np.arange(60) % 10)
    names = presets("experiment")
    assert set(names) == {row.experiment for row in results.ROWS} | set(results.STUDIES)
    for name in names:
        brief = ["data=npz", "data.path=noise.npz", "train.epochs=1", "seed=0"]
        if name == "design_grid":
            brief[0] = "data=npz,npz"
        cnnjax("train", f"experiment={name}", *brief, *NARROWED.get(name, []))
    assert set(Runs().statuses()) == {"FINISHED"}
    page = results.page(Location.of(), "a test")
    assert "nmeasured" not in page
    assert page.count("**missed**") == sum(bool(row.goal or row.published) for row in results.ROWS)
