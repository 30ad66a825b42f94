"""Evaluate networks on any number of images with one compiled program."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from cnnjax.execution.devices import (
    AXIS,
    BY_EXAMPLE,
    KEPT_PROGRAMS,
    WHOLE,
    Devices,
    jit_over,
    put,
    spread,
)
from cnnjax.execution.feed import Feed
from cnnjax.execution.forward import Batch, Forward, Scaling
from cnnjax.execution.fusion import Fusion
from cnnjax.losses import LOSSES, Loss
from cnnjax.network import Params

BLOCK_SCRATCH_BYTES = 64 << 20
MOST_EXAMPLES = 512


class Scores(NamedTuple):
    probabilities: np.ndarray
    losses: np.ndarray

    def accuracy(self, labels: np.ndarray) -> float:
        return float(np.mean(self.probabilities.argmax(1) == labels))


@functools.lru_cache(KEPT_PROGRAMS)
def scoring_program(forwards: tuple[Forward, ...], spread: Devices, brief: bool) -> Any:
    """(params, scalings, batch, images) -> each trial's logits."""
    fusion = Fusion(forwards)

    def score(params: tuple, scalings: tuple, batch: Batch, images: Array) -> tuple:
        chosen = images.at[batch["index"]].get(mode="promise_in_bounds")
        one = functools.partial(Forward.logits_in_chunks, images=chosen)
        scores = fusion.unstack(fusion.map(one, fusion.stack(params), fusion.stack(scalings)))
        return lax.all_gather(scores, AXIS, tiled=True) if spread else scores

    return jit_over(spread, score, (WHOLE, WHOLE, BY_EXAMPLE, WHOLE), brief)


class Scorer:
    def __init__(
        self, forwards: Sequence[Forward], scalings: Sequence[Scaling], feed: Feed, examples: int
    ) -> None:
        """`examples` is about how many will be scored in all, which decides what to compile."""
        self.feed, self.scalings = feed, put(tuple(scalings), feed.devices)
        self.losses = [LOSSES[forward.loss] for forward in forwards]
        brief = all(forward.cost.is_brief(examples) for forward in forwards)
        self.program = scoring_program(tuple(forwards), spread(feed.devices), brief)
        roomy = 1 if jax.default_backend() == "cpu" else 8
        fitting = (
            roomy * BLOCK_SCRATCH_BYTES // sum(forward.cost.scratch_bytes for forward in forwards)
        )
        share = min(roomy * MOST_EXAMPLES, fitting, 2 * math.ceil(examples / len(feed.devices)) - 1)
        self.block = len(feed.devices) << (max(share, 1).bit_length() - 1)

    def _arguments(self, index: np.ndarray) -> tuple[Batch, Any]:
        block = np.resize(index, self.block).astype(np.int32)
        (batch,), images = self.feed.serve([{"index": block}])
        return put(batch, self.feed.devices, BY_EXAMPLE), images

    def compile(self, params: Sequence[Params]) -> None:
        """Ahead of the first `score`, which would otherwise do it."""
        weights = put(tuple(params), self.feed.devices)
        arguments = weights, self.scalings, *self._arguments(np.zeros(1))
        self.program = self.program.lower(*arguments).compile()

    def score(
        self, params: Sequence[Params], index: np.ndarray, labels: np.ndarray
    ) -> list[Scores]:
        """Each network's scores for `feed.images[index]`, whose classes are `labels`."""
        weights = put(tuple(params), self.feed.devices)
        blocks: list[Any] = []
        for start in range(0, len(index), self.block):
            arguments = self._arguments(index[start : start + self.block])
            jax.block_until_ready(blocks[-1:])  # stay only one block ahead of the device
            blocks.append(self.program(weights, self.scalings, *arguments))
        logits = jax.tree.map(lambda *parts: np.concatenate(parts), *blocks)
        padded = np.resize(labels, len(logits[0])).astype(np.int32)
        return [
            Scores(*(np.asarray(part)[: len(index)] for part in _judge(loss, z, padded)))
            for loss, z in zip(self.losses, logits, strict=True)
        ]


@functools.partial(jax.jit, static_argnums=0)
def _judge(loss: Loss, z: Array, labels: Array) -> tuple[Array, Array]:
    """Apart from the networks, so that a sweep compiles it once."""
    targets = jax.nn.one_hot(labels, z.shape[-1], dtype=z.dtype)
    return jax.nn.softmax(loss.log_scores(z)), loss.value(z, targets)
