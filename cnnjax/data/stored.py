"""An array, in memory or in a file, that is read a block at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from cnnjax.errors import CnnjaxError
from cnnjax.geometry import Shape, dimensions

BLOCK_BYTES = 16 << 20


def as_array(name: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:
        raise CnnjaxError(f"{name} holds images of different sizes") from None


@dataclass(frozen=True)
class Stored:
    """An array that can be read in blocks of rows, any number of times."""

    name: str
    shape: Shape
    dtype: np.dtype
    blocks: Callable[[], Iterator[np.ndarray]]

    @classmethod
    def of(cls, name: str, values: Any) -> "Stored":
        array = as_array(name, values)
        return cls(name, array.shape, array.dtype, lambda: iter([array]))

    @classmethod
    def in_file(
        cls,
        name: str,
        shape: Shape,
        dtype: np.dtype,
        open_body: Callable[[], AbstractContextManager[IO[bytes]]],
    ) -> "Stored":
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        step = max(1, BLOCK_BYTES // max(row_bytes, 1))

        def blocks() -> Iterator[np.ndarray]:
            with open_body() as file:
                for start in range(0, shape[0], step):
                    rows = min(step, shape[0] - start)
                    content = file.read(rows * row_bytes)
                    if len(content) < rows * row_bytes:
                        raise CnnjaxError(f"{name} is cut short: it promises {dimensions(shape)}")
                    yield np.frombuffer(content, dtype).reshape(rows, *shape[1:])
                if file.read(1):
                    raise CnnjaxError(f"{name} holds more than its {dimensions(shape)} values")

        return cls(name, shape, dtype, blocks)

    def read(self) -> np.ndarray:
        return np.concatenate([np.zeros((0, *self.shape[1:]), self.dtype), *self.blocks()])
