"""Images known by their content, wherever they lie and whatever they are called."""

import hashlib
import math
from typing import NamedTuple

import numpy as np


class Block(NamedTuple):
    """Some of a source's images; `ids` and `thumbnails` are from before they were prepared."""

    pixels: np.ndarray
    ids: np.ndarray
    pixel_ids: np.ndarray
    thumbnails: np.ndarray


class Identity(NamedTuple):
    """What is known of each image."""

    ids: np.ndarray
    """A hash of the file or the array's row, which outlasts any change in how it is decoded."""
    pixel_ids: np.ndarray
    """A hash of the prepared pixels, which outlasts a change of the file's tags or format."""
    copies: np.ndarray
    """The index of the first image that is the same picture."""
    sketches: np.ndarray

    @property
    def surplus(self) -> int:
        """How many images are a copy of an earlier one."""
        return int(np.count_nonzero(self.copies != np.arange(len(self.copies))))

    def record(self, index: np.ndarray) -> np.ndarray:
        return np.union1d(self.ids[index], self.pixel_ids[index])

    def found_in(self, record: np.ndarray) -> np.ndarray:
        return np.isin(self.ids, record) | np.isin(self.pixel_ids, record)


def content_id(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def row_ids(images: np.ndarray) -> np.ndarray:
    rows = np.ascontiguousarray(images).reshape(len(images), math.prod(images.shape[1:]))
    rows = rows.view(np.uint8)
    digests = [hashlib.sha256(row).digest()[:8] for row in rows]
    return np.frombuffer(b"".join(digests), "<u8")


def first_alike(values: np.ndarray) -> np.ndarray:
    """For each value, the index at which it first occurs."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def components(count: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the least one that the edges lead to. SciPy imports slowly."""
    root = np.arange(count)
    while (apart := root[left] != root[right]).any():
        ends = root[left[apart]], root[right[apart]]
        np.minimum.at(root, np.maximum(*ends), np.minimum(*ends))
        while (root != (above := root[root])).any():
            root = above
    return root


def joined(*partitions: np.ndarray) -> np.ndarray:
    """Images that share a number in any of the partitions share one in the result."""
    count = len(partitions[0])
    firsts = np.concatenate([first_alike(partition) for partition in partitions])
    return components(count, np.tile(np.arange(count), len(partitions)), firsts)
