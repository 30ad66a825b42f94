"""What is suspect about a data set's labels and splits."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cnnjax.text import counted

if TYPE_CHECKING:
    from cnnjax.data.dataset import Collection, Dataset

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


def inherited_doubts(data: "Dataset") -> Iterator[str]:
    for index, words in (data.val, "validation"), (data.test, "test"):
        if count := int(np.isin(index, data.inherited).sum()):
            yield (
                f"model.weights was trained on {count:,} of the {len(index):,} {words} images, "
                f"so the {words} accuracy is too high."
            )


def copy_doubts(collection: "Collection") -> Iterator[str]:
    copies, labels = collection.identity.copies, collection.labels

    def name(index: int) -> str:
        files = collection.files
        above = os.path.commonpath([files[0], files[-1]]) + os.sep if files else ""
        return collection.name_of(index).removeprefix(above)

    def pairs(left: np.ndarray, right: np.ndarray) -> str:
        return some([f"{name(a)} = {name(b)}" for a, b in zip(left, right, strict=True)], "; ")

    if len(other := np.flatnonzero(labels != labels[copies])):
        pictures = counted(len(np.unique(copies[other])), "picture")
        yield f"{pictures} under two labels: {pairs(copies[other], other)}."
    for (first, earlier), (second, later) in itertools.combinations(
        collection.indices().items(), 2
    ):
        if len(shared := later[np.isin(copies[later], copies[earlier])]):
            twin = np.empty_like(copies)
            twin[copies[earlier]] = earlier
            images = counted(len(shared), f"{second} image")
            yield f"{images} with a copy in {first}: {pairs(shared, twin[copies[shared]])}."
        groups = collection.table_groups
        if groups is not None and len(both := np.intersect1d(groups[earlier], groups[later])):
            example = name(later[np.isin(groups[later], both)][0])
            divided = counted(len(both), "group")
            yield f"The table puts {divided} in both {first} and {second}, as with {example}."
