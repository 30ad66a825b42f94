"""One trial on the host: its start, its batches, its history, and when it stops."""

import functools
import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cnnjax.config import Config
from cnnjax.data.dataset import Dataset
from cnnjax.execution import augment
from cnnjax.execution.forward import Batch, Forward, Scaling
from cnnjax.inference import checkpoint
from cnnjax.inference.model import Model
from cnnjax.layers import Conv, Dropout
from cnnjax.lowerings import resolve
from cnnjax.network import Network, Params, initial_params, trained
from cnnjax.training.optimizers import Method, rise
from cnnjax.training.step import Numbers, Recipe, State

DIVERGED_LOSS = 1e4
Epoch = dict[str, float]
"""`train_loss`, `val_loss`, `val_accuracy`, the `seconds` spent in steps, and the end `time`."""


def best_epoch(history: list[Epoch]) -> int:
    """The position of the highest validation accuracy; the lower loss breaks a tie."""
    ranks = [(-epoch["val_accuracy"], epoch["val_loss"]) for epoch in history]
    return ranks.index(min(ranks))


def _dropout_rates(network: Network) -> dict[str, float]:
    return {name: layer.rate for name, layer, _ in network if type(layer) is Dropout and layer.rate}


def make_recipe(config: Config, network: Network) -> Recipe:
    """Rates reach the program as arrays, so here they count only as on or off."""
    rates, train = _dropout_rates(network), config.train
    if rates:
        layers = [Dropout() if name in rates else layer for name, layer, _ in network]
        network = Network(network.input_shape, layers, network.names)
    warps = {"rotate": float(bool(config.augment.rotate or config.augment.zoom)), "zoom": 0.0}
    changes = config.augment.model_copy(update=warps)
    forward = Forward(network, resolve(train.lowering), train.precision, train.loss, changes)
    return Recipe(forward, train.gradients, Method.of(config.optimizer))


def epoch_shape(config: Config, data: Dataset) -> tuple[int, int]:
    """The steps in an epoch, and the examples in a step."""
    examples = len(data.train) * augment.copies(config.augment)
    batch_size = min(config.train.batch_size, examples)
    return math.ceil(examples / batch_size), batch_size


@dataclass
class Progress:
    history: list[Epoch] = field(default_factory=list)
    stopped: str | None = None
    """Why training is over, once it is."""
    diverged: bool = False


class Learner:
    def __init__(self, config: Config, network: Network, data: Dataset) -> None:
        self.config, self.network, self.data = config, network, data
        self.recipe = make_recipe(config, network)
        self.steps, self.batch_size = epoch_shape(config, data)
        self.examples = len(data.train) * augment.copies(config.augment)
        plain = np.zeros(data.shape[2], "f4"), np.full(data.shape[2], 255, "f4")
        settings = config.optimizer.model_dump(
            include={"lr", "rest_lr", "momentum", "beta2", "weight_decay"}
        )
        settings["rise"] = rise(config.optimizer)
        self.numbers = Numbers(
            {name: np.float32(value) for name, value in settings.items()},
            np.float32(config.train.label_smoothing),
            np.float32(self.steps * config.train.epochs),
            Scaling(*(data.statistics if config.data.standardize else plain)),
            {name: {"rate": np.float32(rate)} for name, rate in _dropout_rates(network).items()},
        )
        self.state = self._initial_state()
        self.best = self.state.params
        self.progress = Progress()

    @property
    def epochs(self) -> int:
        """How many are done."""
        return len(self.progress.history)

    def _initial_state(self) -> State:
        # NumPy draws the weights: jax.random would compile a program for every shape.
        rng = np.random.default_rng(self.config.seed)
        params = initial_params(self.network, functools.partial(rng.standard_normal, dtype="f4"))
        params = jax.tree.map(lambda array: np.asarray(array, "f4"), params)
        name, first, _ = next(iter(self.network))
        if isinstance(first, Conv) and first.init == "whiten":
            mean, std = self.numbers.scaling
            params[name]["w"] = first.whitening_filters((self.data.sample - mean) / std)

        def moments(weights: Params) -> Any:
            return self.recipe.optimizer(self.numbers, 0).init(weights)

        weights = trained(self.network, params)
        if self.recipe.method.name == "muon":
            return State(params, jax.device_get(jax.jit(moments)(weights)), np.int32(0))
        # The other optimizers start from zeros, which need no compilation.
        shapes = jax.eval_shape(moments, weights)
        zeros = jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes)
        return State(params, zeros, np.int32(0))

    def batches(self, devices: int) -> Batch:
        """The next epoch as (steps, examples) arrays, from nothing but the seed and its number.

        Spare places repeat other examples with a weight of zero.
        """
        seed, epoch = self.config.seed, self.epochs
        rng = np.random.default_rng([seed, epoch, 3])
        order = rng.permutation(self.examples)
        index = self.data.train[order // augment.copies(self.config.augment)]
        columns = {"index": index, "label": self.data.labels[index]}
        columns |= augment.draw(self.config.augment, self.data.shape, order, epoch, seed)
        if any(layer.random for layer in self.network.layers):
            columns["key"] = rng.integers(0, 2**32, (self.examples, 2), np.uint32)
        width = devices * math.prod(self.recipe.chunking(math.ceil(self.batch_size / devices)))
        step, place = np.ogrid[: self.steps, :width]
        position = step * self.batch_size + place
        real = (place < self.batch_size) & (position < self.examples)
        batches = {name: column[position % self.examples] for name, column in columns.items()}
        return batches | {"weight": (real / self.batch_size).astype("f4")}

    def finish_epoch(
        self, state: State, summed_loss: float, val_loss: float, val_accuracy: float, seconds: float
    ) -> None:
        progress, train = self.progress, self.config.train
        train_loss = summed_loss * self.batch_size / self.examples
        finite = all(np.isfinite(array).all() for array in jax.tree.leaves(state.params))
        if not (finite and train_loss < DIVERGED_LOSS and math.isfinite(val_loss)):
            progress.diverged = True
            progress.stopped = (
                f"diverged in epoch {self.epochs + 1} "
                f"(training loss {train_loss:.3g}); try a lower optimizer.lr"
            )
            return
        previous, self.state = self.state, state
        scores = {"train_loss": train_loss, "val_loss": val_loss, "val_accuracy": val_accuracy}
        progress.history.append(scores | {"seconds": seconds, "time": time.time()})
        epochs_since_best = self.epochs - 1 - best_epoch(progress.history)
        if epochs_since_best == 0:
            self.best = state.params
        # While the rate is still climbing from zero, still weights say nothing.
        warmed_up = (self.epochs - 1) / train.epochs >= rise(self.config.optimizer)
        if self.epochs >= train.epochs:
            progress.stopped = "trained for every epoch"
        elif train.patience is not None and epochs_since_best >= train.patience:
            progress.stopped = f"validation did not improve for {train.patience} epochs"
        elif train.min_weight_change is not None and warmed_up:
            before, after = (trained(self.network, s.params) for s in (previous, state))
            changes = jax.tree.leaves(jax.tree.map(lambda a, b: np.abs(a - b).max(), before, after))
            if max(changes, default=0) <= train.min_weight_change:
                progress.stopped = f"no weight changed by more than {train.min_weight_change:g}"

    def model(self) -> Model:
        """The epoch that validation has chosen so far."""
        scaling = self.numbers.scaling
        return Model.trained_on(self.data, self.network, self.best, scaling, self.config)

    def snapshot(self) -> bytes:
        """The best model so far, and beside it everything that training needs to carry on."""
        arrays, description = self.model().contents()
        for position, leaf in enumerate(jax.tree.leaves(self.state)):
            arrays[f"state/{position}"] = leaf
        return checkpoint.encode(arrays, description | {"progress": vars(self.progress)})

    def restore(self, content: bytes, source: Path) -> None:
        arrays, description = checkpoint.decode(content, source)
        leaves, structure = jax.tree.flatten(self.state)
        saved = [arrays[f"state/{position}"] for position in range(len(leaves))]
        self.state = jax.tree.unflatten(structure, saved)
        self.best = Model.from_contents(arrays, description).params
        self.progress = Progress(**description["progress"])
