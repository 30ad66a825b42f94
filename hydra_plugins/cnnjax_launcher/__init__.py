"""The Hydra launcher that hands cnnjax a whole list of jobs, so it can train them together."""

from collections.abc import Sequence

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class CnnjaxLauncher(Launcher):
    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        # Every Hydra app in the environment imports this module, so cnnjax is loaded only here.
        from cnnjax.cli.launch import Batches

        self.batches = Batches(hydra_context, config)

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        return self.batches.launch(job_overrides, initial_job_idx)


ConfigStore.instance().store(
    group="hydra/launcher",
    name="cnnjax",
    node={"_target_": f"{__name__}.CnnjaxLauncher"},
    provider="cnnjax",
)
