"""One trial on the host: where it stands after each epoch, and how that is saved."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cnnjax.config import Config
from cnnjax.data import Dataset
from cnnjax.errors import CnnjaxError
from cnnjax.execution.forward import Batch, Scaling
from cnnjax.execution.scoring import Scores
from cnnjax.inference import checkpoint
from cnnjax.inference.model import Model
from cnnjax.network import Network, trained
from cnnjax.platforms import Platform
from cnnjax.pretrained.transfer import Pretrained
from cnnjax.training.batches import epoch_examples, epoch_shape, plan_epoch
from cnnjax.training.features import Features
from cnnjax.training.freezing import params_of
from cnnjax.training.recipe import input_scaling, make_hyperparameters, make_recipe
from cnnjax.training.start import starting_params, starting_state
from cnnjax.training.step import State
from cnnjax.training.stopping import has_diverged, reason_to_stop
from cnnjax.validation import METRICS, Epoch, Validation, best_epoch

UNSCALED = Scaling(np.zeros(1, "f4"), np.ones(1, "f4"))


@dataclass
class Progress:
    history: list[Epoch] = field(default_factory=list)
    stopped: str | None = None
    """Why training is over, once it is."""
    diverged: bool = False


class Learner:
    def __init__(
        self,
        config: Config,
        network: Network,
        data: Dataset,
        platform: Platform | None = None,
        pretrained: Pretrained | None = None,
    ) -> None:
        self.config, self.network, self.data, self.pretrained = config, network, data, pretrained
        self.recipe = make_recipe(config, network, platform, len(data.images))
        self.steps, self.batch_size = epoch_shape(config, data)
        self.examples = epoch_examples(config, data)
        self.scaling = input_scaling(config, data, pretrained)
        params = starting_params(network, config.seed, data, self.scaling, pretrained)
        body = self.recipe.body
        self.body_params = params_of(body.network, params) if body else {}
        self.best = params_of(self.recipe.forward.network, params)
        seen = UNSCALED if body else self.scaling
        self.hyper = make_hyperparameters(config, network, self.recipe, data, seen)
        self.state = starting_state(self.recipe, self.hyper, self.best)
        self.progress = Progress()
        self.predictions = np.zeros((0, len(data.val)), np.min_scalar_type(len(data.classes)))
        """For each epoch and validation image."""

    @property
    def epochs(self) -> int:
        """How many are done."""
        return len(self.progress.history)

    @property
    def kept_epoch(self) -> int:
        """Its position in the history."""
        return best_epoch(self.progress.history, self.config.train.metric)

    @property
    def kept_predictions(self) -> np.ndarray:
        return self.predictions[self.kept_epoch]

    def batches(self, devices: int) -> Batch:
        return plan_epoch(self.config, self.data, self.recipe, self.epochs, devices)

    def finish_epoch(
        self, state: State, summed_loss: float, val: Scores | None, seconds: float
    ) -> None:
        progress, labels = self.progress, self.data.labels[self.data.val]
        epoch = {"train_loss": summed_loss * self.batch_size / self.examples}
        if val:
            epoch["val_loss"] = float(val.losses.mean(dtype=np.float64))
            epoch |= {f"val_{name}": of(val.predictions, labels) for name, of in METRICS.items()}
        if has_diverged(epoch, state.params):
            progress.diverged = True
            progress.stopped = (
                f"diverged in epoch {self.epochs + 1} "
                f"(training loss {epoch['train_loss']:.3g}); try a lower optimizer.lr"
            )
            return
        progress.history.append(epoch | {"seconds": seconds, "time": time.time()})
        row = (val.predictions if val else labels).astype(self.predictions.dtype)
        self.predictions = np.vstack([self.predictions, row])
        if self.kept_epoch == self.epochs - 1:
            self.best = state.params
        weights = (trained(self.recipe.forward.network, s.params) for s in (self.state, state))
        progress.stopped = reason_to_stop(self.config, progress.history, *weights)
        self.state = state

    def model(self) -> Model:
        """Of the epoch that is kept so far."""
        params = self.body_params | self.best
        model = Model.trained_on(self.data, self.network, params, self.scaling, self.config)
        if not (self.pretrained and "train" in self.pretrained.model.record):
            return model
        # What the earlier model trained on is not held out from this one either.
        seen = np.union1d(model.record["train"], self.pretrained.model.record["train"])
        return replace(model, record=model.record | {"train": seen})

    def features(self) -> Features | None:
        if not (body := self.recipe.body):
            return None
        return Features.shared(body, self.body_params, self.scaling, self.data.collection)

    def validation(self) -> Validation:
        data, val = self.data, self.data.val
        return Validation(data.ids[val], data.groups[val], data.labels[val], self.predictions)

    def _resumable(self) -> dict[str, Any]:
        return {"state": self.state, "best": self.best, "predictions": self.predictions}

    def snapshot(self) -> bytes:
        """Everything that training needs to carry on, with each array under its name."""
        leaves = jax.tree.leaves_with_path(self._resumable())
        arrays = {jax.tree_util.keystr(path): leaf for path, leaf in leaves}
        return checkpoint.encode(arrays, {"progress": vars(self.progress)})

    def restore(self, content: bytes, source: Path) -> None:
        arrays, description = checkpoint.decode(content, source)

        def saved(path: tuple, _: Any) -> np.ndarray:
            if (name := jax.tree_util.keystr(path)) not in arrays:
                raise CnnjaxError(f"the saved state lacks {name}; fresh=true starts again")
            return arrays[name]

        vars(self).update(jax.tree.map_with_path(saved, self._resumable()))
        self.progress = Progress(**description["progress"])
