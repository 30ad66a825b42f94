"""Images reach a program from a copy on the device or, if they are too many, block by block."""

from typing import Any

import numpy as np

from cnnjax.execution.devices import Devices, put
from cnnjax.execution.forward import Batch
from cnnjax.execution.runtime import memory_bytes
from cnnjax.platforms import Platform

BLOCK_BYTES = 16 << 20
"""About how many bytes of images are streamed at a time."""


class Feed:
    def __init__(
        self,
        images: np.ndarray,
        devices: Devices,
        resident_mb: float | None,
        platform: Platform | None = None,
    ) -> None:
        usual = (platform or Platform.current()).resident_bytes or memory_bytes() / 4
        limit = usual if resident_mb is None else resident_mb * 2**20
        self.images, self.devices = np.asarray(images), devices
        self.resident = put(self.images, devices) if images.nbytes <= limit else None

    def most_examples(self) -> int:
        """How many examples one call may ask for."""
        return 2**31 if self.resident is not None else max(1, BLOCK_BYTES // self.images[0].nbytes)

    def serve(self, batches: list[Batch]) -> tuple[list[Batch], Any]:
        """The images for these batches, and the batches with indices that point into them."""
        if self.resident is not None:
            return batches, self.resident
        wanted = np.concatenate([batch["index"].ravel() for batch in batches])
        rows = np.arange(len(wanted), dtype=np.int32)
        parts = np.split(rows, np.cumsum([batch["index"].size for batch in batches])[:-1])
        renumbered = [
            batch | {"index": part.reshape(batch["index"].shape)}
            for batch, part in zip(batches, parts, strict=True)
        ]
        return renumbered, put(self.images.take(wanted, axis=0), self.devices)
