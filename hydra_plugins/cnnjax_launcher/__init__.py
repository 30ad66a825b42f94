"""The Hydra sweeper and launcher that hand cnnjax a whole list of jobs, to train them together.

Every Hydra app in the environment imports this module, so cnnjax is loaded only once they are used.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf


class CnnjaxLauncher(Launcher):
    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.arguments = hydra_context, config, task_function
        self.batches: Any = None

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from cnnjax.cli.launch import Batches

        self.batches = self.batches or Batches(*self.arguments)
        return self.batches.launch(job_overrides, initial_job_idx)


class CnnjaxSweeper(Sweeper):
    """Hydra's basic grid, with a limit on its size, that leaves our launcher to check the jobs."""

    def __init__(self, max_batch_size: int | None, params: Mapping[str, str] | None) -> None:
        self.max_batch_size, self.params = max_batch_size, params or {}

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.hydra_context, self.config = hydra_context, config
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )

    def sweep(self, arguments: list[str]) -> list[list[float]]:
        from cnnjax.config import grids

        assert self.hydra_context and self.config and self.launcher
        lines = [f"{key}={values}" for key, values in self.params.items()] + arguments
        overrides = grids.parse(lines, self.hydra_context.config_loader)
        jobs = [list(job) for job in grids.job_lines(overrides)]
        folder = Path(self.config.hydra.sweep.dir)
        folder.mkdir(parents=True, exist_ok=True)
        OmegaConf.save(self.config, folder / "multirun.yaml")
        values, size = [], self.max_batch_size or len(jobs) or 1
        for first in range(0, len(jobs), size):
            batch = jobs[first : first + size]
            if not isinstance(self.launcher, CnnjaxLauncher):
                self.validate_batch_is_legal(batch)
            # Reading a job's value raises its error.
            values.append([job.return_value for job in self.launcher.launch(batch, first)])
        return values


ConfigStore.instance().store(
    group="hydra/launcher",
    name="cnnjax",
    node={"_target_": f"{__name__}.CnnjaxLauncher"},
    provider="cnnjax",
)
ConfigStore.instance().store(
    group="hydra/sweeper",
    name="cnnjax",
    node={"_target_": f"{__name__}.CnnjaxSweeper", "max_batch_size": None, "params": None},
    provider="cnnjax",
)
