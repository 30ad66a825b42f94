"""Evaluate networks on any number of images with one compiled program."""

import functools
import math
from collections.abc import Iterator, Sequence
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
from cnnjax.execution.forward import Forward, Scaling
from cnnjax.execution.fusion import Fusion
from cnnjax.losses import LOSSES, Loss
from cnnjax.network import Params, merge

JUDGED = 512
LEAST_CHUNKS = 16
"""In a call, which gets its scratch memory anew from the system."""
SCRATCH_BYTES = 128 << 10
"""Networks that need more for an image get smaller blocks."""


class Scores(NamedTuple):
    probabilities: np.ndarray
    losses: np.ndarray

    @property
    def predictions(self) -> np.ndarray:
        return self.probabilities.argmax(1)


@functools.lru_cache(KEPT_PROGRAMS)
def scoring_program(forwards: tuple[Forward, ...], spread: Devices, brief: bool) -> Any:
    """(params, scalings, images) -> each trial's outputs."""
    fusion = Fusion(forwards)

    def score(params: tuple, scalings: tuple, images: Array) -> tuple:
        one = functools.partial(Forward.logits, images=images)
        scores = fusion.unstack(fusion.map(one, fusion.stack(params), fusion.stack(scalings)))
        return lax.all_gather(scores, AXIS, tiled=True) if spread else scores

    return jit_over(spread, score, (WHOLE, WHOLE, BY_EXAMPLE), brief)


@functools.lru_cache(KEPT_PROGRAMS)
def preparing_program(forward: Forward, spread: Devices) -> Any:
    return jit_over(spread, forward.prepared, (WHOLE,), brief=False)


class Scorer:
    """Images go to the devices a block at a time, so one program serves data of any size."""

    def __init__(
        self,
        forwards: Sequence[Forward],
        scalings: Sequence[Scaling],
        devices: Devices,
        examples: int,
    ) -> None:
        """`examples` is about how many will be scored in all, which decides what to compile."""
        self.forwards, self.devices = forwards, devices
        self.scalings = put(tuple(scalings), self.devices)
        self.losses = [LOSSES[forward.loss] for forward in forwards]
        brief = all(forward.cost.is_brief(examples) for forward in forwards)
        self.program = scoring_program(tuple(forwards), spread(self.devices), brief)
        most = forwards[0].platform.scoring_images
        fitting = most * SCRATCH_BYTES // sum(forward.cost.scratch_bytes for forward in forwards)
        fitting = max(fitting, LEAST_CHUNKS * (forwards[0].cost.chunk or 0))
        each = min(most, fitting, 2 * math.ceil(examples / len(self.devices)) - 1)
        self.block = len(self.devices) << (max(each, 1).bit_length() - 1)

    def _block(self, images: np.ndarray, index: np.ndarray) -> Array:
        return put(images.take(np.resize(index, self.block), axis=0), self.devices, BY_EXAMPLE)

    def _weights(self, params: Sequence[Params]) -> tuple[Params, ...]:
        """On the devices. Heavy weights are prepared here, once for all blocks."""
        return tuple(
            merge(own, preparing_program(forward, spread(self.devices))(own))
            if forward.stages[1:]
            else own
            for forward, own in zip(self.forwards, put(tuple(params), self.devices), strict=True)
        )

    def compile(self, params: Sequence[Params], images: np.ndarray) -> None:
        """Ahead of the first use, which would otherwise do it."""
        weights, block = self._weights(params), self._block(images, np.zeros(1, int))
        self.program = self.program.lower(weights, self.scalings, block).compile()

    def outputs(
        self, params: Sequence[Params], images: np.ndarray, index: np.ndarray
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """For each block of `images[index]`, each network's outputs. The last block is padded."""
        if not len(index):
            return
        weights, behind = self._weights(params), None
        for start in range(0, len(index), self.block):
            block = self._block(images, index[start : start + self.block])
            ahead = self.program(weights, self.scalings, block)
            if behind:
                yield jax.device_get(behind)  # this stays only one block ahead of the device
            behind = ahead
        yield jax.device_get(behind)

    def score(
        self, params: Sequence[Params], images: np.ndarray, index: np.ndarray, labels: np.ndarray
    ) -> list[Scores]:
        """Each network's scores for `images[index]`, whose classes are `labels`."""
        blocks = zip(*self.outputs(params, images, index), strict=True)
        # In pieces of one size, so that splits of any length share one program.
        rows = np.resize(np.arange(len(index)), (math.ceil(len(index) / JUDGED), JUDGED))
        scores = []
        for loss, parts in zip(self.losses, blocks, strict=True):
            z = np.concatenate(parts)
            pieces = [_judge(loss, z[own], labels[own].astype(np.int32)) for own in rows]
            scores.append(
                Scores(*(np.concatenate(p)[: len(index)] for p in zip(*pieces, strict=True)))
            )
        return scores


@functools.partial(jax.jit, static_argnums=0)
def _judge(loss: Loss, z: Array, labels: Array) -> tuple[Array, Array]:
    """Apart from the networks, so that a sweep compiles it once."""
    targets = jax.nn.one_hot(labels, z.shape[-1], dtype=z.dtype)
    return jax.nn.softmax(loss.log_scores(z)), loss.value(z, targets)
