"""When a trial is over, and why."""

import math

import jax
import numpy as np

from cnnjax.config import Config
from cnnjax.network import Params
from cnnjax.training.optimizers import warmup
from cnnjax.validation import Epoch, best_epoch

DIVERGED_LOSS = 1e4


def has_diverged(epoch: Epoch, params: Params) -> bool:
    finite = all(np.isfinite(array).all() for array in jax.tree.leaves(params))
    sane = epoch["train_loss"] < DIVERGED_LOSS and math.isfinite(epoch.get("val_loss", 0))
    return not (finite and sane)


def reason_to_stop(
    config: Config, history: list[Epoch], before: Params, after: Params
) -> str | None:
    """`before` and `after` are the trained weights on either side of the last epoch."""
    train, last = config.train, len(history) - 1
    if len(history) >= train.epochs:
        return "trained for every epoch"
    if train.patience is not None and last - best_epoch(history, train.metric) >= train.patience:
        return f"validation did not improve for {train.patience} epochs"
    # While the rate is still climbing from zero, still weights say nothing.
    if train.min_weight_change is not None and last / train.epochs >= warmup(config.optimizer):
        changes = jax.tree.leaves(jax.tree.map(lambda a, b: np.abs(a - b).max(), before, after))
        if max(changes, default=0) <= train.min_weight_change:
            return f"no weight changed by more than {train.min_weight_change:g}"
    return None
