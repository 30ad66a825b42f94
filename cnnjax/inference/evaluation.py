"""Score a trained model on a labelled data set."""

import logging
from collections.abc import Sequence

import numpy as np

from cnnjax.data import Loader
from cnnjax.data.labels import class_indices
from cnnjax.inference.held_out import select
from cnnjax.inference.model import Classifier
from cnnjax.inference.scores import Evaluation

log = logging.getLogger(__name__)


def evaluate(
    model: Classifier, load: Loader, part: str | None = None, own_data: bool = False
) -> Evaluation:
    """On `part`, or else on the test images, or else on all that training did not see.

    `own_data` says that this is where the training data was, whatever is there now.
    """
    models = model.members
    loaded = {how: load(how) for how in dict.fromkeys(own.preparation for own in models)}
    collections = [loaded[own.preparation] for own in models]
    data, chosen = collections[0], select(models, collections, part, own_data)
    each = [
        own.probabilities_at(collection.images, chosen.rows)
        for own, collection in zip(models, collections, strict=True)
    ]
    return Evaluation(
        model.classes,
        chosen.split,
        chosen.rows,
        _as_model_classes(data.classes, model.classes)[data.labels[chosen.rows]],
        np.mean(each, 0),
        names=[data.name_of(row) for row in chosen.rows.tolist()],
        groups=data.groups[chosen.rows],
        seen=chosen.seen,
        left_out=chosen.left_out,
        validated=chosen.validated,
    )


def _as_model_classes(names: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Classes match by name. Bare numbers, as in IDX files, count through a model's names."""
    numbered = all(name.isdecimal() and int(name) < len(classes) for name in names)
    if numbered and len(names) == len(classes) and not any(name.isdecimal() for name in classes):
        meanings = ", ".join(f"{number} as {name}" for number, name in enumerate(classes[:10]))
        log.warning("The data's classes are only numbered: taking %s.", meanings)
        return np.array([int(name) for name in names])
    return class_indices(names, classes, "class")
