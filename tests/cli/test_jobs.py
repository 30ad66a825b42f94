"""What reaches Hydra, and each job's copied config against Hydra's own composition."""

import itertools
from pathlib import Path

import hydra
import pytest
from hydra.core.global_hydra import GlobalHydra
from hydra.types import RunMode
from omegaconf import OmegaConf

from cnnjax import CnnjaxError
from cnnjax.cli.jobs import JobConfigs
from cnnjax.cli.overrides import prepare
from cnnjax.files import CONF


@pytest.mark.parametrize(
    "choices",
    [
        [["model=one_conv", "model=lenet5"], ["model.window=3", "model.window=[3,5]"]],
        [["model.channels=[4,5]", "model.channels=[6]", "model.channels=null"], ["seed=1"]],
        [["+model.layers.conv1.stride=1", "+model.layers.conv1.stride=2"], ["experiment=lenet5"]],
        [["seed=1", "seed=2"], ["model.name=${seed}", "model.name='a b'"], ["seed=3"]],
        [["model.channels=[8,16]"], ["++model.channels.0=4", "++model.channels.0=5"]],
        [["train.epochs=1", "train.epochs=2"], ["train={epochs:7}", "~train.epochs"]],
    ],
)
def test_copies_equal_hydras_own_composition(choices):
    prepare([])
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        loader = GlobalHydra.instance().config_loader()
        exclude = "hydra.job.config.override_dirname.exclude_keys=[seed]"
        master = loader.load_configuration("config", [exclude], RunMode.MULTIRUN)
        by_hydra, jobs = loader.load_sweep_config, JobConfigs(loader, master)
        for lines in itertools.product(*choices):
            got, want = jobs.copy(lines, 7), by_hydra(master, list(lines))
            want.hydra.job.id = want.hydra.job.num = 7
            assert OmegaConf.to_container(got) == OmegaConf.to_container(want)


def test_a_comma_in_the_name_of_a_folder_is_no_sweep():
    Path("Fotos, März").mkdir()
    given = ["data.path=Fotos, März", "data.path=a,b"]
    assert prepare(given, sweeping=True) == ["data.path='Fotos, März'", "data.path=a,b"]


@pytest.mark.parametrize(
    "line", ["tracking={uri:'http://me:pw@a'}", "+data={mirror:'ftp://me:pw@a'}"]
)
def test_a_password_that_hydra_would_write_down_is_refused(line):
    with pytest.raises(CnnjaxError, match="by itself") as refusal:
        prepare([line])
    assert "pw" not in str(refusal.value)
