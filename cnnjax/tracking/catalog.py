"""Sweeps, trials and their files, over the few questions that any store can answer."""

import dataclasses
import functools
import json
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import yaml

from cnnjax.errors import CnnjaxError, unknown
from cnnjax.tracking import latest, records
from cnnjax.tracking.entries import Entry
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import Outcome, Result, SweepRun

choices = logging.getLogger("cnnjax.chosen_run")
"""Says which run a reference led to."""
SHORTEST_ID = 4


def _only(reference: str, ids: set[str]) -> str | None:
    if len(ids) > 1:
        raise CnnjaxError(f"'{reference}' could be the runs {', '.join(sorted(ids))}")
    return next(iter(ids), None)


def _id_from(start: str, ids: list[str]) -> str | None:
    return _only(start, {own for own in ids if own.startswith(start) and len(start) >= SHORTEST_ID})


class Catalog(ABC):
    location: Location

    @abstractmethod
    def experiments(self) -> dict[str, str]:
        """The ids of those that are not deleted, by name."""

    @abstractmethod
    def find(
        self, experiments: list[str], tag: str, values: Collection[str] | None = None
    ) -> list[Entry]:
        """The runs that have this tag, with one of these values if any are given. Newest first."""

    @abstractmethod
    def entry(self, run_id: str) -> Entry | None: ...

    @abstractmethod
    def points(self, run_id: str, metric: str) -> list[tuple[int, float]]:
        """Each step and value."""

    @abstractmethod
    def artifact(self, run_id: str, name: str) -> AbstractContextManager[Path]:
        """A run's file, on this machine."""

    @abstractmethod
    def holds(self, run_id: str, name: str) -> bool:
        """Whether the run has this file and, as far as can be told cheaply, all of it."""

    def read(self, run_id: str, name: str) -> bytes | None:
        if not self.holds(run_id, name):
            return None
        with self.artifact(run_id, name) as path:
            return path.read_bytes()

    def history(
        self, run_id: str, curves: Collection[str] = records.CURVES
    ) -> list[dict[str, float]]:
        epochs: dict[int, dict[str, float]] = {}
        for curve in curves:
            for step, value in self.points(run_id, curve):
                epochs.setdefault(step, {})[curve] = value
        return [epochs[step] for step in sorted(epochs)]

    def with_curve(self, result: Result) -> Result:
        """`result` with its validation accuracy, and its own metric, at each epoch."""
        curves = {"val_accuracy", f"val_{result.metric}"}
        history = self.history(result.run_id, curves) if result.run_id else []
        return dataclasses.replace(result, history=history)

    def result(self, run: Entry, settings: dict[str, str]) -> Result:
        return Result(
            records.name_of(settings) or run.name,
            settings,
            Outcome(run.tags.get(records.OUTCOME, Outcome.RUNNING)),
            run.tags.get(records.REASON, ""),
            {key: value for key, value in run.metrics.items() if key not in records.CURVES},
            run_id=run.run_id,
            metric=run.tags.get(records.METRIC, "accuracy"),
            read_file=functools.partial(self.read, run.run_id),
        )

    def _within(self, experiment: str | None) -> list[str]:
        experiments = self.experiments()
        if experiment is not None and experiment not in experiments:
            raise unknown("experiment", experiment, experiments)
        return list(experiments.values()) if experiment is None else [experiments[experiment]]

    def sweeps(self, experiment: str | None = None) -> list[SweepRun]:
        """At least one; the one that was started last comes first."""
        runs = self.find(self._within(experiment), records.SWEEP_KEY)
        if not runs:
            raise CnnjaxError(f"{self.location} holds no sweep yet; run `cnnjax train` first")
        runs.sort(key=lambda run: -float(run.tags[records.STARTED]))
        return [SweepRun(run.run_id, run.experiment_id, run.name, run.tags) for run in runs]

    def sweep_by_key(self, experiment: str | None, key: str | None) -> SweepRun | None:
        if key and (own := self.experiments().get(experiment or "")):
            for run in self.find([own], records.SWEEP_KEY, [key]):
                return SweepRun(run.run_id, run.experiment_id, run.name, run.tags)
        return None

    def _started_by(self, attempt: latest.Attempt) -> SweepRun | None:
        is_here = attempt.store == self.location.portable_name
        return self.sweep_by_key(attempt.experiment, attempt.sweep_key) if is_here else None

    def sweep(self, name: str | None = None, experiment: str | None = None) -> SweepRun:
        """The last with this name or (short) id; without one, this folder's last or the store's."""
        for attempt in latest.attempts_on(self.location, experiment) if name is None else ():
            if own := self._started_by(attempt):
                return own
        sweeps = self.sweeps(experiment)
        name = name and name[: records.LONGEST_NAME]
        matching = [sweep for sweep in sweeps if name in (None, sweep.name, sweep.run_id)]
        if name and not matching and (run_id := _id_from(name, [own.run_id for own in sweeps])):
            matching = [sweep for sweep in sweeps if sweep.run_id == run_id]
        if not matching and name == "best":
            raise CnnjaxError("`best` is a run, not a sweep; `report --run best` pictures it")
        if not matching:
            raise unknown("sweep", name, sorted({sweep.name for sweep in sweeps}))
        return matching[0]

    def stage(self, sweep: SweepRun) -> str:
        """It changes whenever the sweep gains a result, ends or is taken up again."""
        run = self._existing(sweep.run_id)
        ended = sum(member.outcome is not Outcome.RUNNING for member in self.members(sweep))
        return f"{run.tags[records.STARTED]} {run.status} {ended}"

    def members(self, sweep: SweepRun) -> list[Result]:
        """The trials of a sweep that have a run, without their history."""
        tag = records.MEMBER + sweep.run_id
        runs = self.find([sweep.experiment_id], tag)
        # A fresh run, or one on changed data, takes the place of an earlier one with its settings.
        runs.sort(key=lambda run: -float(run.tags.get(records.JOINED + sweep.run_id, 0)))
        newest = {run.tags[tag]: run for run in reversed(runs)}
        return [self.result(run, json.loads(settings)) for settings, run in newest.items()]

    def planned(self, sweep_id: str) -> list[Result]:
        plan = json.loads(self.read(sweep_id, records.PLAN) or "[]")
        return [Result(t["name"], t["settings"], Outcome(t["outcome"]), t["reason"]) for t in plan]

    def trials(self, sweep: SweepRun) -> list[Result]:
        """Every trial of a sweep, those that never got a run included."""
        present = {records.name_of(result.settings): result for result in self.members(sweep)}
        planned = {records.name_of(trial.settings): trial for trial in self.planned(sweep.run_id)}
        return list((planned | present).values())

    def settled(self, experiment: str, keys: Collection[str]) -> list[tuple[Entry, Result]]:
        """The runs of these trials that have ended for good, and are whole. Newest first."""
        own = self.experiments().get(experiment)
        found = []
        for run in self.find([own], records.TRIAL_KEY, keys) if own else ():
            files = records.FINISHED_FILES if run.status == "FINISHED" else ()
            if run.is_settled and all(self.holds(run.run_id, name) for name in files):
                history = self.history(run.run_id)
                found.append((run, dataclasses.replace(self.result(run, {}), history=history)))
        return found

    def _latest(self, experiment: str | None) -> SweepRun:
        """The sweep of this folder's latest training command, and never an earlier one."""
        if not (attempts := latest.attempts_on(self.location, experiment)):
            return self.sweep(None, experiment)
        if sweep := self._started_by(attempt := attempts[0]):
            return sweep
        raise latest.no_best(attempt, self.location)

    def _named(self, reference: str, experiment: str | None) -> Entry:
        """By its id, the start of its id, or its name in the latest sweep."""
        if run := self.entry(reference):
            return run
        within = self._within(experiment)
        runs = self.find(within, records.OUTCOME) + self.find(within, records.SWEEP_KEY)
        run_id = _id_from(reference, [run.run_id for run in runs])
        if runs and not run_id:
            members = self.members(self.sweep(None, experiment))
            run_id = _only(reference, {str(own.run_id) for own in members if own.name == reference})
        if not run_id:
            raise CnnjaxError(f"'{reference}' is not a file, `best`, or a run in {self.location}")
        return next(run for run in runs if run.run_id == run_id)

    def best_of(self, sweep: SweepRun) -> Result | None:
        """The trial that the sweep's answer names or, until there is one, the first in rank."""
        finished, name = records.ranked(self.members(sweep)), sweep.tags.get(records.BEST)
        named = [result for result in finished if records.name_of(result.settings) == name]
        # The other trials of `compare` saw only some of the images.
        return next(iter(named if named or records.COMPARES in sweep.tags else finished), None)

    def trained_run(self, reference: str, experiment: str | None = None) -> str:
        """The id of the finished trial meant by `best`, a trial's id or name, or a sweep's id."""
        run = None if reference == "best" else self._named(reference, experiment)
        if run and records.SWEEP_KEY not in run.tags:
            if run.tags.get(records.OUTCOME) != Outcome.FINISHED:
                raise CnnjaxError(f"run {run.run_id} is not a finished cnnjax trial")
            choices.info("Using run %s (%s)", run.run_id, run.name)
            return run.run_id
        sweep = self.sweep(run.run_id) if run else self._latest(experiment)
        if not (best := self.best_of(sweep)):
            raise CnnjaxError(f"the sweep '{sweep.name}' has no finished trial to call its best")
        choices.info("Using run %s (%s), the best of '%s'", best.run_id, best.name, sweep.name)
        if best.settings and records.name_of(best.settings) != sweep.tags.get(records.BEST):
            choices.info("It had the highest epoch; `cnnjax report` may recommend another design")
        return str(best.run_id)

    def run_name(self, run_id: str) -> str:
        return self._existing(run_id).name

    def _existing(self, run_id: str) -> Entry:
        if (run := self.entry(run_id)) is None:
            raise CnnjaxError(f"there is no run {run_id} in {self.location}")
        return run

    def config(self, run_id: str) -> dict[str, Any]:
        """A run's config. A path to data in its project's folder follows that folder."""
        with self.artifact(run_id, records.CONFIG) as file:
            config = yaml.safe_load(file.read_bytes())
        home, path = self._existing(run_id).home, config["data"].get("path")
        if home and path and Path(home).anchor == Path(path).anchor:
            here = Path(os.path.normpath(self.location.folder / os.path.relpath(path, home)))
            if here.exists() and (Path(path).is_relative_to(home) or not Path(path).exists()):
                config["data"]["path"] = str(here)
        return config
