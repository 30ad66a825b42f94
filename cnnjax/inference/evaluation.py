"""Score a trained model on a labelled data set."""

from collections.abc import Sequence

import numpy as np

from cnnjax.data import Loader
from cnnjax.data.doubts import some
from cnnjax.data.labels import class_indices
from cnnjax.data.standard import STANDARD
from cnnjax.errors import CnnjaxError
from cnnjax.inference.held_out import select
from cnnjax.inference.model import Classifier, Model
from cnnjax.inference.scores import Evaluation


def evaluate(
    model: Classifier, load: Loader, part: str | None = None, own_data: bool = False
) -> Evaluation:
    """On `part`, or else on the test images, or else on all that the run did not see.

    `own_data` says that this is where the training data was, whatever is there now.
    """
    models = model.members
    loaded = {how: load(how) for how in dict.fromkeys(own.preparation for own in models)}
    collections = [loaded[own.preparation] for own in models]
    data, chosen = collections[0], select(models, collections, part, own_data)
    labels = _as_model_classes(data.classes, models[0])[data.labels[chosen.rows]]
    each = [
        own.probabilities_at(collection.images, chosen.rows)
        for own, collection in zip(models, collections, strict=True)
    ]
    return Evaluation(
        model.classes,
        chosen.split,
        chosen.rows,
        labels,
        np.mean(each, 0),
        names=[data.name_of(row) for row in chosen.rows.tolist()],
        groups=data.groups[chosen.rows],
        seen=chosen.seen,
        left_out=chosen.left_out,
        validated=chosen.validated,
    )


def _as_model_classes(names: Sequence[str], model: Model) -> np.ndarray:
    """Classes match by name. Bare numbers, as in IDX files, need a published numbering."""
    classes = model.classes
    numbered = all(name.isdecimal() and int(name) < len(classes) for name in names)
    if not numbered or len(names) != len(classes) or any(name.isdecimal() for name in classes):
        return class_indices(names, classes, "class")
    standard = any(classes == known.classes for known in STANDARD.values())
    # cnnjax sorts names itself, so any other order came with the data, or with ImageNet's weights.
    if model.origin and not standard and list(classes) == sorted(classes):
        raise CnnjaxError(
            f"the data's classes are only numbered, and the model's are named ({some(classes)}): "
            "give the folders or labels those names, as with np.array(names)[labels]"
        )
    return np.array([int(name) for name in names])
