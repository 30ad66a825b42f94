"""A frozen body's outputs, computed once and shared by the trials that have that body."""

import hashlib
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from cnnjax.data import Collection
from cnnjax.execution.forward import Forward, Scaling
from cnnjax.execution.scoring import Scorer
from cnnjax.limits import memory_bytes
from cnnjax.network import Params
from cnnjax.training.freezing import FEATURES_SHARE

_KEPT: weakref.WeakKeyDictionary[Collection, dict[Hashable, "Features"]] = (
    weakref.WeakKeyDictionary()
)
"""They go when their data does."""
_LOCK = threading.RLock()
"""One body at a time has every device."""


class Features:
    def __init__(self, body: Forward, params: Params, scaling: Scaling, images: np.ndarray) -> None:
        self.images, self.params = images, params
        self.scorer = Scorer([body], [scaling], tuple(jax.local_devices()), len(images))
        self.values = np.zeros((len(images), *(1, 1, *body.network.output_shape)[-3:]), "f4")
        """Rows are filled as they are asked for."""
        self.filled = np.zeros(len(images), bool)
        self.others: dict[bytes, np.ndarray] = {}

    @staticmethod
    def shared(body: Forward, params: Params, scaling: Scaling, data: Collection) -> "Features":
        key = body, _digest(*jax.tree.leaves((params, scaling)))
        with _LOCK:
            kept = _KEPT.setdefault(data, {})
            kept[key] = (
                kept.pop(key) if key in kept else Features(body, params, scaling, data.images)
            )
            room = FEATURES_SHARE * memory_bytes()
            while len(kept) > 1 and sum(own.values.nbytes for own in kept.values()) > room:
                del kept[next(iter(kept))]
            return kept[key]

    def fill(self, rows: np.ndarray, on_block: Callable[[], None]) -> np.ndarray:
        """`values`, once they hold these rows."""
        with _LOCK:
            wanted, done = np.unique(rows[~self.filled[rows]]), 0
            words = {"desc": "Frozen layers", "unit": " images", "leave": False}
            with tqdm(total=len(wanted), disable=None, delay=1, **words) as bar:
                for (block,) in self.scorer.outputs([self.params], self.images, wanted):
                    part = wanted[done : done + len(block)]
                    self.values[part] = block[: len(part)].reshape(-1, *self.values.shape[1:])
                    self.filled[part], done = True, done + len(part)
                    bar.update(len(part))
                    on_block()
        return self.values

    def of(self, images: np.ndarray) -> np.ndarray:
        """For a few images that are not the data's own."""
        with _LOCK:
            if (key := _digest(images)) not in self.others:
                blocks = self.scorer.outputs([self.params], images, np.arange(len(images)))
                values = np.concatenate([block for (block,) in blocks])[: len(images)]
                self.others[key] = values.reshape(-1, *self.values.shape[1:])
            return self.others[key]


def _digest(*arrays: Any) -> bytes:
    content = hashlib.sha256()
    for array in arrays:
        content.update(np.ascontiguousarray(array).data)
    return content.digest()
