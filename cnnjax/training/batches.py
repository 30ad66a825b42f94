"""Plan an epoch's batches on the host, from nothing but the seed and the epoch's number.

That is why a trial is the same alone, fused or resumed.
"""

import math

import numpy as np

from cnnjax.config import Config
from cnnjax.data import Dataset
from cnnjax.execution import augment
from cnnjax.execution.forward import Batch
from cnnjax.training.step import Recipe


def epoch_examples(config: Config, data: Dataset) -> int:
    return len(data.train) * augment.copies(config.augment)


def epoch_shape(config: Config, data: Dataset) -> tuple[int, int]:
    """The steps in an epoch, and the examples in a step."""
    examples = epoch_examples(config, data)
    batch_size = min(config.train.batch_size, examples)
    return math.ceil(examples / batch_size), batch_size


def plan_epoch(config: Config, data: Dataset, recipe: Recipe, epoch: int, devices: int) -> Batch:
    """As (steps, places) arrays. Spare places repeat other examples with a weight of zero."""
    examples, (steps, batch_size) = epoch_examples(config, data), epoch_shape(config, data)
    rng = np.random.default_rng([config.seed, epoch, 3])
    order = rng.permutation(examples)
    index = data.train[order // augment.copies(config.augment)]
    columns = {"index": index, "label": data.labels[index]}
    columns |= augment.draw(config.augment, data.shape, order, epoch, config.seed)
    if any(layer.random for _, layer, _ in recipe.forward.network):
        columns["key"] = rng.integers(0, 2**32, (examples, 2), np.uint32)
    places = devices * math.prod(recipe.chunking(math.ceil(batch_size / devices)))
    step, place = np.ogrid[:steps, :places]
    position = step * batch_size + place
    batches = {name: column[position % examples] for name, column in columns.items()}
    weight = ((place < batch_size) & (position < examples)) / batch_size
    if config.train.class_weights == "balanced":
        counts = np.bincount(columns["label"])
        weight *= examples / np.count_nonzero(counts) / counts[batches["label"]]
    return batches | {"weight": weight.astype("f4")}
