"""Labelled image files, from a folder or a table, as a collection."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from cnnjax.data import depth
from cnnjax.data.cache import Supply, cached, file_stamp
from cnnjax.data.dataset import Collection
from cnnjax.data.decoding import decode_files
from cnnjax.data.deep_files import deep_values, is_deep
from cnnjax.data.finding import evenly, guess_shape, inspected
from cnnjax.data.identity import Block
from cnnjax.data.labels import number_classes
from cnnjax.data.preparation import Request
from cnnjax.files import digest

PICTURES_VERSION = 3
"""Raise this when the same image files would decode to different pixels or labels."""
FITTED_FILES, VALUES_OF_EACH = 2000, 1024
"""A scale is fitted on at most so many training files."""


@dataclass(frozen=True)
class Listing:
    files: list[str]
    """One split after another."""
    labels: dict[str, list[str]]
    """Class names, by split."""
    doubts: list[str] = field(default_factory=list)
    groups: np.ndarray | None = None

    @functools.cached_property
    def numbered(self) -> tuple[tuple[str, ...], dict[str, np.ndarray]]:
        return number_classes({split: np.array(names) for split, names in self.labels.items()})


class Surprise(Exception):
    """A file is `colour` or `deep`, where the files were taken not to be."""


def _fit_scale(files: list[str]) -> tuple[depth.Scale | None, list[str]]:
    """The scale of the deep files, and any doubt about it."""

    def look(image: Image.Image) -> tuple[str, np.ndarray]:
        if not is_deep(image):
            return "8-bit", np.zeros(0)
        values = np.atleast_3d(deep_values(image))[..., :3]
        kind = "float" if image.mode == "F" else "16- or 32-bit"
        return kind, depth.sampled([values], VALUES_OF_EACH)

    found = list(inspected(evenly(files, FITTED_FILES), look))
    kinds = Counter(kind for kind, _ in found)
    if set(kinds) <= {"8-bit"}:
        return None, []
    scale = depth.fit_scale(np.concatenate([values for _, values in found]))
    if scale == depth.WORD and 2 * kinds["8-bit"] > len(found):
        return None, []  # the same pixels, and arrays given to the model still run to 255
    deep = "the deep ones all run from {:g} (black) to {:g} (white)".format(*scale)
    return scale, [f"The files mix {' and '.join(kinds)} values; {deep}."] if len(kinds) > 1 else []


def _supply(listing: Listing, request: Request, met: set[str]) -> Supply:
    shape = request.shape or guess_shape(listing.files)
    unexpected = set() if request.fixed else {"deep"}
    if not request.shape and "colour" in met:
        shape = (*shape[:2], 3)
    elif not request.shape and shape[2] == 1:
        unexpected.add("colour")
    training = listing.files[: len(next(iter(listing.labels.values())))]
    scale, doubts = _fit_scale(training) if "deep" in met else (None, [])
    preparation = request.settle(shape, lambda: scale)

    def blocks() -> Iterator[Block]:
        for decoded in decode_files(listing.files, preparation, identify=True):
            if found := {kind for kind in unexpected - met if getattr(decoded, kind)}:
                raise Surprise(*found)
            yield decoded.block

    return Supply(preparation, *listing.numbered, blocks(), doubts)


def load_listing(source: list[str], listing: Listing, request: Request) -> Collection:
    stamp = f"{PICTURES_VERSION} {file_stamp(listing.files)} {digest(list(listing.labels.items()))}"
    met: set[str] = set()
    while True:
        try:
            found = cached(source, request, stamp, lambda: _supply(listing, request, met))
        except Surprise as surprise:
            met.update(surprise.args)
        else:
            doubts = [*listing.doubts, *found.doubts]
            return dataclasses.replace(
                found, files=listing.files, table_groups=listing.groups, doubts=doubts
            )
