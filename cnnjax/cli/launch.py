"""From Hydra's jobs to a sweep, whether they come as a list or one at a time."""

import functools
import logging
import math
from collections.abc import Callable, Container, Iterable, Sequence
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override, ValueType
from hydra.core.utils import JobReturn, configure_log, run_job, setup_globals
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from cnnjax.cli.chosen import chosen_in
from cnnjax.cli.command import Command
from cnnjax.cli.console import log_to_console, print_outcome
from cnnjax.cli.jobs import JobConfigs
from cnnjax.cli.overrides import Refusal, plain
from cnnjax.config import grids
from cnnjax.errors import CnnjaxError
from cnnjax.execution import runtime
from cnnjax.processes import die_with
from cnnjax.sweep.progress import checking
from cnnjax.sweep.requests import Request
from cnnjax.sweep.runner import Sweep, Whole
from cnnjax.sweep.trials import describe_faults
from cnnjax.tracking.records import CURVES, Outcome, Result, label

job_log = logging.getLogger("train")
"""Hydra sends this to the job's own log file."""


def _values(overrides: Sequence[str]) -> dict[str, str]:
    pairs = (override.lstrip("+").partition("=") for override in overrides)
    return {key: value.strip("'\"") for key, _, value in pairs}


def _raw(hydra_config: DictConfig, key: str) -> Any:
    """Overrides as they were typed: Hydra would resolve any ${...} in them."""
    node = OmegaConf.select(hydra_config, key)
    return OmegaConf.to_container(node) if node else {}


def _swept(hydra_config: DictConfig) -> dict[str, Override]:
    """What the whole command varies, by key."""
    lines = [f"{key}={value}" for key, value in _raw(hydra_config, "sweeper.params").items()]
    overrides = grids.parse([*lines, *Command.current().overrides])
    latest = {override.key_or_group: override for override in overrides}
    return {key: override for key, override in latest.items() if override.is_sweep_override()}


def _settings(overrides: Sequence[str], swept: Iterable[str]) -> dict[str, str]:
    values = _values(overrides)
    return {key: label(values[key]) for key in swept if key in values}


def _whole(hydra_config: DictConfig, swept: dict[str, Override]) -> Whole:
    grid = []
    # A job in another process has no config loader to expand a glob with.
    globs = any(own.value_type is ValueType.GLOB_CHOICE_SWEEP for own in swept.values())
    if _is_grid(hydra_config) and not globs:
        grid = [_settings(job, swept) for job in grids.job_lines(swept.values())]
    return Whole(Command.current().identity, grid)


def _is_grid(hydra_config: DictConfig) -> bool:
    return hydra_config.sweeper["_target_"].endswith((".BasicSweeper", ".CnnjaxSweeper"))


def _objective(result: Result, zeros: Container[Outcome]) -> float:
    """A search should learn that a point with an outcome in `zeros` is bad, and go on."""
    for number, epoch in enumerate(result.history, 1):
        scores = (f"{curve} {epoch[curve]:.4f}" for curve in CURVES if curve in epoch)
        job_log.info("epoch %d: %s", number, "  ".join(scores))
    job_log.info("%s: %s %s", result.outcome, result.reason, result.metrics)
    if not result.outcome.is_fault:
        return max(epoch.get(f"val_{result.metric}", math.nan) for epoch in result.history)
    if result.outcome not in zeros:
        raise CnnjaxError(f"{result.name}: {result.reason}")
    return 0.0


def run_one_job(config: DictConfig) -> float:
    log_to_console()
    hydra_config = cast(DictConfig, HydraConfig.get())
    root, swept, part_of = Path(hydra_config.runtime.cwd), {}, None
    if hydra_config.mode == RunMode.MULTIRUN:
        swept = _swept(hydra_config)
        part_of = _whole(hydra_config, swept)
        if hydra_config.launcher["_target_"].endswith((".JoblibLauncher", ".LocalLauncher")):
            runtime.prepare(cpu_devices=1)  # the launcher already has a process for each core
            die_with(Command.current().pid)
        if config.halving.after:
            raise CnnjaxError("halving compares trials, so it needs hydra/launcher=cnnjax")
    settings = _settings(_raw(hydra_config, "overrides.task"), swept)
    request = Request(chosen_in(plain(config), hydra_config), settings)
    try:
        sweep = Sweep([request], root, part_of, command=Command.current().typed)
    except CnnjaxError as error:
        raise error if part_of else Refusal(str(error)) from None
    sweep.run()
    (result,) = sweep.results()
    print_outcome(sweep)
    if result.outcome is Outcome.INVALID and not part_of:
        raise Refusal(result.reason)
    # One job alone cannot tell an impossible point from an impossible search.
    return _objective(result, () if _is_grid(hydra_config) else [Outcome.DIVERGED])


class Batches:
    """Trains each list of jobs that a sweeper hands over as one sweep."""

    def __init__(self, context: HydraContext, config: DictConfig, task: Callable) -> None:
        self.context, self.config = context, config
        self.jobs = JobConfigs(context.config_loader, config)
        self.takes_sweep: Callable[[Sweep], None] | None = getattr(task, "takes_sweep", None)
        self.any_possible = False

    def _request(self, lines: Sequence[str], number: int, swept: Iterable[str]) -> Request:
        config = self.jobs.borrow(lines, number)
        HydraConfig.instance().cfg = cast(Any, config)  # for ${hydra:...} in the job's values
        return Request(chosen_in(plain(config), config.hydra), _settings(lines, swept))

    def launch(self, jobs: Sequence[Sequence[str]], first_number: int) -> list[JobReturn]:
        setup_globals()
        log_to_console()
        master, numbered = self.config.hydra, list(enumerate(jobs, first_number))
        root, swept, is_grid = Path(master.runtime.cwd), _swept(master), _is_grid(master)
        whole = is_grid and not master.sweeper.max_batch_size
        if self.takes_sweep and not whole:
            raise CnnjaxError(
                "this command takes its whole grid at once, from hydra/sweeper=cnnjax"
            )
        requests = [self._request(job, n, swept) for n, job in checking(numbered, "Composing")]
        part_of = None if whole else _whole(master, swept)
        sweep = Sweep(requests, root, part_of, command=Command.current().typed)
        self.any_possible |= bool(sweep.trials)
        is_last = whole or first_number + len(jobs) == master.sweeper.get("n_trials")
        if is_last and not self.any_possible:
            raise CnnjaxError(describe_faults(sweep.results()))
        if self.takes_sweep:
            self.takes_sweep(sweep)
            return []
        with sweep:
            returns = [
                self._run_job(
                    self.jobs.copy(job, number), functools.partial(sweep.result, request), is_grid
                )
                for (number, job), request in zip(numbered, sweep.requests, strict=True)
            ]
        configure_log(master.hydra_logging, master.verbose)
        print_outcome(sweep)
        if whole and (faults := describe_faults(sweep.results())):
            raise CnnjaxError(f"not every trial could be trained:\n{faults}")
        return returns

    def _run_job(self, config: DictConfig, wait: Callable[[], Result], is_grid: bool) -> JobReturn:
        """Hydra's folder, log and callbacks for a job, around the wait for its trial."""
        zeros = () if is_grid else (Outcome.DIVERGED, Outcome.INVALID)
        return run_job(
            task_function=lambda _: _objective(wait(), zeros),
            config=config,
            job_dir_key="hydra.sweep.dir",
            job_subdir_key="hydra.sweep.subdir",
            hydra_context=self.context,
        )
