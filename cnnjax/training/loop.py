"""The training loop. It advances a group of trials together; a single run is a group of one."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np

from cnnjax.execution.augment import nudge
from cnnjax.execution.devices import BY_STEP_AND_EXAMPLE, Devices, put, spread
from cnnjax.execution.feed import Feed
from cnnjax.execution.scoring import Scorer, Scores
from cnnjax.network import Params
from cnnjax.training.learner import Learner
from cnnjax.training.programs import training_program
from cnnjax.validation import accuracy

log = logging.getLogger(__name__)
QUIET_SECONDS = 20
MOST_SHIFTED, MOST_SHIFTED_THROUGH_BODY = 2048, 64
"""Validation images. A pass through a frozen body costs more than all its epochs."""
MOST_STREAMED_BLOCKS = 16
"""A call on large images streams this much more than usual, to take its least steps."""
LEAST_STEPS_PER_CALL = 8
"""Each call gets its scratch memory anew from the system, which is slow for a large network."""
RECENT_CALLS = 20
"""The running loss is the mean of this many."""


class Group:
    """Trials in one compiled program. They share their data, frozen body and steps in an epoch."""

    def __init__(
        self,
        learners: Sequence[Learner],
        devices: Devices,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        """`check` is called during long preparations, and raises to give up."""
        self.learners, self.devices = learners, devices
        self.data, self.steps = learners[0].data, learners[0].steps
        forwards = [learner.recipe.forward for learner in learners]
        self.platform, resident_mb = forwards[0].platform, learners[0].config.data.resident_mb
        self.features, self.images = learners[0].features(), self.data.images
        if self.features:
            used = np.concatenate([self.data.train, self.data.val, self.data.test])
            self.images = self.features.fill(used, check)
        self.feed = Feed(self.images, devices, resident_mb, self.platform)
        self.costs = [forward.cost for forward in forwards]
        hyper = tuple(learner.hyper for learner in learners)
        scalings = [own.scaling for own in hyper]
        epochs = max(learner.config.train.epochs for learner in learners)
        scored = len(self.data.val) * epochs or len(self.data.test)
        self.scorer = Scorer(forwards, scalings, devices, scored)
        self.brief = all(cost.is_brief(learners[0].examples * epochs) for cost in self.costs)
        self.hyper = put(hyper, devices)
        self.states: Any = None
        self.program: Any = None
        self.block = self._steps_per_call()
        self.losses: list[Any] = []
        """Of each call of this epoch, on the device."""

    def _steps_per_call(self) -> int:
        if not all(cost.loops_well for cost in self.costs):
            return 1
        blocks = sum(learner.batch_size for learner in self.learners) / self.feed.most_examples()
        most = max(1 / blocks, min(LEAST_STEPS_PER_CALL, MOST_STREAMED_BLOCKS / blocks))
        work = self.learners[0].batch_size * sum(cost.multiply_adds for cost in self.costs)
        quick = self.platform.multiply_adds_per_call * len(self.devices) / work
        most = int(min(most, max(quick, LEAST_STEPS_PER_CALL)))
        return math.ceil(self.steps / math.ceil(self.steps / max(most, 1)))

    def _calls(self) -> Iterator[tuple[int, tuple]]:
        """The next epoch, as each call's number of steps and its arguments."""
        epochs = [learner.batches(len(self.devices)) for learner in self.learners]
        for start in range(0, self.steps, self.block):
            rows = np.arange(start, start + self.block) % self.steps
            blocks = [{name: column[rows] for name, column in epoch.items()} for epoch in epochs]
            blocks, images = self.feed.serve(blocks)
            count = min(self.block, self.steps - start)
            limit = put(np.int32(count), self.devices) if self.steps % self.block else None
            yield count, (put(tuple(blocks), self.devices, BY_STEP_AND_EXAMPLE), images, limit)

    def _compile(self, arguments: tuple) -> None:
        """Both programs at once, since each keeps only one core busy."""
        started = time.perf_counter()
        recipes = tuple(learner.recipe for learner in self.learners)
        program = training_program(recipes, spread(self.devices), self.brief)
        lowered = program.lower(self.states, self.hyper, *arguments)
        with ThreadPoolExecutor(2) as thread:
            params = self._whole([state.params for state in self.states])
            scoring = thread.submit(self.scorer.compile, params, self.images)
            training = thread.submit(lowered.compile)
            while wait([training, scoring], QUIET_SECONDS).not_done:
                log.info("Compiling, for %.0f s so far", time.perf_counter() - started)
            scoring.result()
            self.program = training.result()

    def run_steps(self, on_steps: Callable[[int], None]) -> tuple[np.ndarray, float]:
        """One epoch's steps: each trial's summed loss, and the seconds without compilation."""
        if self.states is None:
            # A copy, because the program overwrites its state and a CPU device shares host memory.
            states = jax.tree.map(np.array, tuple(learner.state for learner in self.learners))
            self.states = put(states, self.devices)
        losses = self.losses = []
        started = time.perf_counter()
        for count, arguments in self._calls():
            if self.program is None:
                self._compile(arguments)
                started = time.perf_counter()
            # The device worked on the last call while this one's images were fetched.
            jax.block_until_ready(losses[-1:])
            results = self.program(self.states, self.hyper, *arguments)
            self.states, loss = zip(*results, strict=True)
            losses.append(loss)
            on_steps(count)
        return np.array(jax.device_get(losses), np.float64).sum(0), time.perf_counter() - started

    def running_losses(self) -> dict[Learner, float]:
        """Of the epoch's latest calls but the last, which the device may still be working on."""
        if not (ended := self.losses[-RECENT_CALLS - 1 : -1]):
            return {}
        means = np.array(jax.device_get(ended), np.float64).mean(0) / self.block
        return dict(zip(self.learners, means.tolist(), strict=True))

    def train(self, until: float, on_steps: Callable[[int], None]) -> Iterator[list[Learner]]:
        """Train until every trial has stopped or reached epoch `until`; yield after each epoch.

        A trial that ends early stays in the program, ignored, to save compiling another.
        """

        def active(learner: Learner) -> bool:
            return not learner.progress.stopped and learner.epochs < until

        while advancing := [learner for learner in self.learners if active(learner)]:
            losses, seconds = self.run_steps(on_steps)
            seconds /= len(self.learners)  # an equal share: one program's parts cannot be timed
            scores = self._score([state.params for state in self.states], self.data.val)
            states = jax.tree.map(np.array, jax.device_get(self.states))
            outcomes = zip(self.learners, states, losses.tolist(), scores, strict=True)
            for learner, state, loss, score in outcomes:
                if active(learner):
                    learner.finish_epoch(state, loss, score, seconds)
            yield advancing

    def _whole(self, params: list[Params]) -> list[Params]:
        """With the hyperparameters that layers read."""
        return [own | hyper.layers for own, hyper in zip(params, self.hyper, strict=True)]

    def _score(self, params: list[Params], index: np.ndarray) -> Sequence[Scores | None]:
        if not len(index):
            return [None] * len(params)
        return self.scorer.score(self._whole(params), self.images, index, self.data.labels[index])

    def test_predictions(self) -> list[np.ndarray | None]:
        """Of the kept epochs. None where the data has no test images."""
        scores = self._score([learner.best for learner in self.learners], self.data.test)
        return [score and score.predictions for score in scores]

    def shift_consistencies(self) -> list[float | None]:
        """How often a validation image's prediction survives a shift of one pixel, or of two."""
        val, most = self.data.val, MOST_SHIFTED_THROUGH_BODY if self.features else MOST_SHIFTED
        if not len(val):
            return [None] * len(self.learners)
        chosen = np.linspace(0, len(val) - 1, min(len(val), most)).astype(int)
        moved = np.concatenate([nudge(self.data.images[val[chosen]], pixels) for pixels in (1, 2)])
        images, twice = self.features.of(moved) if self.features else moved, np.tile(chosen, 2)
        kept, labels = [learner.best for learner in self.learners], self.data.labels[val[twice]]
        scores = self.scorer.score(self._whole(kept), images, np.arange(len(twice)), labels)
        return [
            accuracy(score.predictions, own.kept_predictions[twice]) if own.epochs else None
            for own, score in zip(self.learners, scores, strict=True)
        ]
