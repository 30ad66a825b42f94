"""The training loop. It advances a group of trials together; a single run is a group of one."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from cnnjax.execution.devices import BY_STEP_AND_EXAMPLE, Devices, put, spread
from cnnjax.execution.feed import Feed
from cnnjax.execution.scoring import Scorer
from cnnjax.training.learner import Learner
from cnnjax.training.programs import training_program

CPU_MULTIPLY_ADDS_PER_CALL = 10**10
"""About half a second, which is how soon a progress bar moves or Ctrl-C is noticed."""
LEAST_STEPS_PER_CALL = 8
"""Each call gets its scratch memory anew from the system, which is slow for a large network."""


class Group:
    """Trials on one data set, with equally many steps in an epoch, in one compiled program."""

    def __init__(self, learners: Sequence[Learner], devices: Devices) -> None:
        self.learners, self.devices = learners, devices
        self.data, self.steps = learners[0].data, learners[0].steps
        self.feed = Feed(self.data.images, devices, learners[0].config.data.resident_mb)
        forwards = [learner.recipe.forward for learner in learners]
        self.costs = [forward.cost for forward in forwards]
        numbers = tuple(learner.numbers for learner in learners)
        scalings = [own.scaling for own in numbers]
        epochs = max(learner.config.train.epochs for learner in learners)
        self.scorer = Scorer(forwards, scalings, self.feed, len(self.data.val) * epochs)
        self.brief = all(cost.is_brief(learners[0].examples * epochs) for cost in self.costs)
        self.numbers = put(numbers, devices)
        self.states: Any = None
        self.program: Any = None
        self.block = self._steps_per_call()

    def _steps_per_call(self) -> int:
        if not all(cost.loops_well for cost in self.costs):
            return 1
        most = self.feed.most_examples() // sum(learner.batch_size for learner in self.learners)
        if jax.default_backend() == "cpu":
            work = self.learners[0].batch_size * sum(cost.multiply_adds for cost in self.costs)
            quick = CPU_MULTIPLY_ADDS_PER_CALL * len(self.devices) // work
            most = min(most, max(quick, LEAST_STEPS_PER_CALL))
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
        recipes = tuple(learner.recipe for learner in self.learners)
        program = training_program(recipes, spread(self.devices), self.brief)
        lowered = program.lower(self.states, self.numbers, *arguments)
        with ThreadPoolExecutor(1) as thread:
            scoring = thread.submit(self.scorer.compile, [state.params for state in self.states])
            self.program = lowered.compile()
            scoring.result()

    def run_steps(self, on_steps: Callable[[int], None]) -> tuple[np.ndarray, float]:
        """One epoch's steps: each trial's summed loss, and the seconds without compilation."""
        if self.states is None:
            # A copy, because the program overwrites its state and a CPU device shares host memory.
            states = jax.tree.map(np.array, tuple(learner.state for learner in self.learners))
            self.states = put(states, self.devices)
        losses: list[Any] = []
        started = time.perf_counter()
        for count, arguments in self._calls():
            if self.program is None:
                self._compile(arguments)
                started = time.perf_counter()
            # The device worked on the last call while this one's images were fetched.
            jax.block_until_ready(losses[-1:])
            results = self.program(self.states, self.numbers, *arguments)
            self.states, loss = zip(*results, strict=True)
            losses.append(loss)
            on_steps(count)
        return np.array(jax.device_get(losses), np.float64).sum(0), time.perf_counter() - started

    def train(self, until: float, on_steps: Callable[[int], None]) -> Iterator[list[Learner]]:
        """Train until every trial has stopped or reached epoch `until`; yield after each epoch.

        A trial that ends early stays in the program, ignored, to save compiling another.
        """

        def active(learner: Learner) -> bool:
            return not learner.progress.stopped and learner.epochs < until

        labels = self.data.labels[self.data.val]
        while advancing := [learner for learner in self.learners if active(learner)]:
            losses, seconds = self.run_steps(on_steps)
            seconds /= len(self.learners)  # an equal share: one program's parts cannot be timed
            params = [state.params for state in self.states]
            scores = self.scorer.score(params, self.data.val, labels)
            states = jax.tree.map(np.array, jax.device_get(self.states))
            outcomes = zip(self.learners, states, losses.tolist(), scores, strict=True)
            for learner, state, loss, score in outcomes:
                if active(learner):
                    val_loss = float(score.losses.mean(dtype=np.float64))
                    learner.finish_epoch(state, loss, val_loss, score.accuracy(labels), seconds)
            yield advancing

    def test_accuracies(self) -> list[float | None]:
        """Of the epochs that validation chose. None where the data has no test images."""
        if not len(self.data.test):
            return [None] * len(self.learners)
        labels = self.data.labels[self.data.test]
        scores = self.scorer.score([own.best for own in self.learners], self.data.test, labels)
        return [score.accuracy(labels) for score in scores]
