"""What is suspect about a data set's labels and splits."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cnnjax.text import counted

if TYPE_CHECKING:
    from cnnjax.data.dataset import Dataset

NAMED = 3


def some(names: Sequence[str], separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - NAMED:,} more" if len(names) > NAMED else ""
    return separator.join(names[:NAMED]) + more


def class_doubts(data: "Dataset") -> Iterator[str]:
    for split, words in ("train", "training"), ("val", "validation"), ("test", "test"):
        counts = np.bincount(data.labels[getattr(data, split)], minlength=len(data.classes))
        if counts.any() and (missing := [data.classes[c] for c in np.flatnonzero(counts == 0)]):
            yield f"There are no {words} images of {some(missing)}."


def copy_doubts(data: "Dataset") -> Iterator[str]:
    copies, labels, name = data.collection.identity.copies, data.labels, data.collection.short_name

    def pairs(left: np.ndarray, right: np.ndarray) -> str:
        return some([f"{name(a)} = {name(b)}" for a, b in zip(left, right, strict=True)], "; ")

    if len(other := np.flatnonzero(labels != labels[copies])):
        pictures = counted(len(np.unique(copies[other])), "picture")
        yield f"{pictures} under two labels: {pairs(copies[other], other)}."
    given = [(split, getattr(data, split)) for split in data.collection.counts]
    for (first, earlier), (second, later) in itertools.combinations(given, 2):  # if published
        if len(shared := later[np.isin(copies[later], copies[earlier])]):
            twin = np.empty_like(copies)
            twin[copies[earlier]] = earlier
            images = counted(len(shared), f"{second} image")
            yield f"{images} with a copy in {first}: {pairs(shared, twin[copies[shared]])}."
