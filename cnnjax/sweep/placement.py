"""Which trials share a program, and which devices each program gets.

This depends only on the trials and the hardware, never on what has been done already, so a
resumed trial adds its numbers in the same order as an undisturbed one.
"""

import collections
import functools
import math
import threading
from dataclasses import dataclass

import jax

from cnnjax.execution.devices import Devices
from cnnjax.execution.runtime import memory_bytes
from cnnjax.platforms import Platform
from cnnjax.sweep.cores import device_on, own_cores
from cnnjax.sweep.trials import Trial

MOST_RECIPES, MOST_TRIALS = 24, 96
"""In one program; its compile time grows with the first."""
CPU_WORK_PER_WEIGHT_BYTE = 7
"""Every device also updates all the weights, which must not outweigh its part of the step."""
DATA_PARALLEL_LOSS = 0.2
"""About the share of speed that is lost each time a batch is halved among cores."""
LEAST_EXAMPLES = 8
MOST_CPU_WEIGHT_BYTES = 64e6
"""Over all copies. Past this, one device that splits each operation among the cores is faster."""


@dataclass(frozen=True)
class Job:
    trials: list[Trial]
    replicas: int
    """How many devices train it, data parallel."""

    @functools.cached_property
    def cost(self) -> float:
        return sum(t.recipe.forward.cost.multiply_adds * t.examples for t in self.trials)

    @property
    def memory(self) -> int:
        return sum(trial.memory for trial in self.trials)


def _replicas(trial: Trial, room: int) -> int:
    if trial.fixed_replicas:
        return trial.fixed_replicas
    cost = trial.recipe.forward.cost
    work, weight_bytes = cost.multiply_adds * trial.batch_size, max(cost.weight_bytes, 1)
    limits = [room, trial.batch_size / LEAST_EXAMPLES]
    if trial.platform.is_host:
        least = max(
            trial.platform.least_data_parallel_work, CPU_WORK_PER_WEIGHT_BYTE * weight_bytes
        )
        limits += [work / least, MOST_CPU_WEIGHT_BYTES / weight_bytes]
    else:
        limits.append(work / trial.platform.least_data_parallel_work)
    most = int(max(1, min(limits)))
    return max(replicas for replicas in range(1, most + 1) if trial.divides_among(replicas))


def _room(trials: list[Trial], devices: int) -> int:
    """How many devices each trial may take. Three long trials end sooner if each has two cores."""
    room = max(1, devices // len(trials))
    if trials[0].platform.fuses_trials or any(
        t.recipe.forward.cost.is_brief(t.examples) for t in trials
    ):
        return room

    def duration(replicas: int) -> float:
        rounds = math.ceil(len(trials) / (devices // replicas))
        return rounds / replicas * (1 + DATA_PARALLEL_LOSS * math.log2(replicas))

    most = min(_replicas(trial, devices) for trial in trials)  # every lane has equally many devices
    return min(range(room, max(room, most) + 1), key=duration)


def plan_jobs(trials: list[Trial]) -> list[Job]:
    devices = jax.device_count()
    room = _room(trials, devices)
    compatible = collections.defaultdict(list)
    for trial in trials:
        replicas = _replicas(trial, room)
        together = (trial.inputs, trial.steps) if trial.platform.fuses_trials else trial.key
        compatible[replicas, together].append(trial)
    jobs = []
    for (replicas, _), group in compatible.items():
        recipes = list(dict.fromkeys(trial.recipe for trial in group))
        group.sort(key=lambda trial: recipes.index(trial.recipe))
        most = min(MOST_TRIALS, math.ceil(len(group) / (devices // replicas)))
        jobs += [Job(part, replicas) for part in _pack(group, most, memory_bytes() / 4)]
    return jobs


def _pack(trials: list[Trial], most: int, memory: float) -> list[list[Trial]]:
    parts: list[list[Trial]] = [[]]
    for trial in trials:
        larger = [*parts[-1], trial]
        fits = len(larger) <= most and Job(larger, 1).memory <= memory
        if parts[-1] and not (fits and len({t.recipe for t in larger}) <= MOST_RECIPES):
            parts.append([])
        parts[-1].append(trial)
    return parts


@dataclass(frozen=True)
class Lane:
    """Devices that take one job after another."""

    devices: Devices
    core: int | None = None

    def describe(self, replicas: int) -> str:
        if self.core is not None:
            return f"core {self.core}"
        return ", ".join(f"{device.platform}:{device.id}" for device in self.devices[:replicas])


def _lanes(jobs: list[Job], platform: Platform) -> list[Lane]:
    devices, replicas = jax.devices(), max(job.replicas for job in jobs)
    cores = own_cores() if platform.is_host and replicas == 1 else []
    if 1 < len(cores) <= len(jobs) and all(map(device_on, cores)):
        lanes = [Lane((device_on(core),), core) for core in cores]
    else:
        starts = range(0, len(devices) - replicas + 1, replicas)
        lanes = [Lane(tuple(devices[start : start + replicas])) for start in starts]
    fitting = max(1, memory_bytes() // 2 // max(job.memory for job in jobs))
    if platform.is_host:
        return lanes[:fitting]  # they share one memory
    return lanes * 2 if replicas == 1 and fitting > 1 else lanes  # one compiles while another runs


class Queues:
    """Jobs dealt to lanes, longest first. An idle lane takes from the fullest.

    Dealing keeps a job on the same devices from run to run, which the compilation cache needs.
    """

    def __init__(self, jobs: list[Job]) -> None:
        self.lanes = _lanes(jobs, jobs[0].trials[0].platform)
        self.queues: list[list[Job]] = [[] for _ in self.lanes]
        for alike in sorted(_by_program(jobs, len(self.lanes)), key=_cost, reverse=True):
            min(self.queues, key=_cost).extend(alike)
        self.lock = threading.Lock()

    def take(self, lane: int) -> Job | None:
        with self.lock:
            if self.queues[lane]:
                return self.queues[lane].pop(0)
            fullest = max(self.queues, key=_cost)
            return fullest.pop() if fullest else None


def _by_program(jobs: list[Job], lanes: int) -> list[list[Job]]:
    """Each lane compiles for itself, so jobs with one program stay together, up to a lane's due."""
    due, groups = _cost(jobs) / lanes, collections.defaultdict[tuple, list[list[Job]]](list)
    for job in jobs:
        parts = groups[tuple(trial.recipe for trial in job.trials)]
        if not parts or _cost([*parts[-1], job]) > due:
            parts.append([])
        parts[-1].append(job)
    return [part for parts in groups.values() for part in parts]


def _cost(jobs: list[Job]) -> float:
    return sum(job.cost for job in jobs)
