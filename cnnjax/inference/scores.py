"""A model's answers on labelled images, and the figures that follow from them."""

import csv
import io
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from cnnjax.errors import CnnjaxError
from cnnjax.files import as_text, write_atomically
from cnnjax.text import counted
from cnnjax.validation import accuracy, balanced_accuracy

Z_95 = 1.959964


def path_as_text(path: str) -> str:
    """`./` keeps a path both text to a spreadsheet and the same file to a program."""
    return path if as_text(path) == path else f"./{path}"


def check_table_name(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() != ".csv" or Path(path).is_dir():
        raise CnnjaxError(f"the scores are written as CSV, so name a .csv file, not {path}")


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    classes: tuple[str, ...]
    split: str
    index: np.ndarray
    """Which of the data's images were scored."""
    labels: np.ndarray
    probabilities: np.ndarray
    names: Sequence[str]
    """Each one's file, or its place in the arrays."""
    groups: np.ndarray
    """Copies, and the images of a table's group, share a number."""
    seen: np.ndarray
    """Whether each is a training image, or a copy of one."""
    left_out: int = 0
    """How many training or validation images, or copies of them, were not scored."""
    validated: int = 0
    source: str = ""

    @property
    def predictions(self) -> np.ndarray:
        return self.probabilities.argmax(1)

    @property
    def accuracy(self) -> float:
        return accuracy(self.predictions, self.labels)

    @property
    def balanced_accuracy(self) -> float:
        return balanced_accuracy(self.predictions, self.labels)

    @property
    def majority_share(self) -> float:
        """The accuracy of always giving the commonest answer."""
        return float(np.bincount(self.labels).max() / len(self.labels))

    @property
    def accuracy_without_copies(self) -> float | None:
        """None if no image, or every image, is a training image or a copy of one."""
        if self.seen.all() or not self.seen.any():
            return None
        return accuracy(self.predictions[~self.seen], self.labels[~self.seen])

    @property
    def top5_accuracy(self) -> float | None:
        """None with five classes or fewer."""
        if len(self.classes) <= 5:
            return None
        top = np.argsort(-self.probabilities, axis=1, kind="stable")[:, :5]
        return float((top == self.labels[:, None]).any(1).mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the accuracy. A group that errs together counts for less."""
        share, group = self.accuracy, np.unique(self.groups, return_inverse=True)[1]
        errors = (self.predictions == self.labels) - share
        errors = errors if errors.any() else np.ones(len(errors))
        design_effect = max(1, np.sum(np.bincount(group, errors) ** 2) / np.sum(errors**2))
        pull = Z_95**2 * design_effect / len(errors)
        margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
        low, high = ((share + pull / 2 + sign * margin) / (1 + pull) for sign in (-1, 1))
        return max(float(low), 0.0), min(float(high), 1.0)

    @property
    def confusion(self) -> np.ndarray:
        """Counts by true class (rows) and predicted class (columns)."""
        size = len(self.classes)
        cells = self.labels * size + self.predictions
        return np.bincount(cells, minlength=size**2).reshape(size, size)

    @property
    def per_class(self) -> dict[str, dict[str, float]]:
        """For each class with images. Its `accuracy` is its recall."""
        size, predictions = len(self.classes), self.predictions
        images, answers = (
            np.bincount(c, minlength=size).tolist() for c in (self.labels, predictions)
        )
        right = np.bincount(self.labels, predictions == self.labels, size).tolist()
        return {
            name: {
                "images": count,
                "accuracy": hits / count,
                "precision": hits / max(given, 1),
                "recall": hits / count,
                "f1": 2 * hits / (count + given),
            }
            for name, count, given, hits in zip(self.classes, images, answers, right, strict=True)
            if count
        }

    @property
    def notes(self) -> list[str]:
        """What a reader of the accuracy must know."""
        notes = []
        if self.left_out:
            left_out = counted(self.left_out, "image")
            notes.append(
                f"Left out {left_out} that training or validation saw; "
                "--split all scores every image."
            )
        if seen := int(self.seen.sum()):
            rest = self.accuracy_without_copies
            without = "" if rest is None else f"; without them, accuracy is {rest:.4f}"
            notes.append(f"{seen:,} of these are training images or copies of one{without}.")
        if self.validated:
            notes.append(
                f"{self.validated:,} of these are validation images, which chose the epoch."
            )
        if self.majority_share < 1 and len(answers := np.unique(self.predictions)) == 1:
            notes.append(f"The model gives one answer, {self.classes[answers[0]]}, to every image.")
        if self.interval[0] <= self.majority_share < 1:
            verdict = "not measurably" if self.accuracy > self.majority_share else "no"
            notes.append(f"This is {verdict} better than always giving the commonest answer.")
        return notes

    def as_dict(self) -> dict[str, Any]:
        figures = "accuracy interval balanced_accuracy majority_share top5_accuracy"
        names = f"{figures} accuracy_without_copies split left_out notes".split()
        counts = {"images": len(self.labels), "copies": int(self.seen.sum())}
        return {name: getattr(self, name) for name in names} | counts | {"classes": self.per_class}

    def save(self, path: str | os.PathLike[str]) -> None:
        """A CSV row for each image: the mistakes, most confident first, then the least sure."""
        check_table_name(path)
        predictions, confidence = self.predictions, self.probabilities.max(1)
        right, here = predictions == self.labels, os.path.join(Path.cwd(), "")  # noqa: PTH118
        classes = [as_text(name) for name in self.classes]
        writer = csv.writer(text := io.StringIO())
        writer.writerow(
            ["path", "label", "predicted", "probability", "label_probability", "correct"]
        )
        for row in np.lexsort((np.where(right, confidence, -confidence), right)):
            label, name = self.labels[row], path_as_text(self.names[row].removeprefix(here))
            shares = f"{confidence[row]:.6f}", f"{self.probabilities[row, label]:.6f}"
            writer.writerow(
                [name, classes[label], classes[predictions[row]], *shares, int(right[row])]
            )
        write_atomically(Path(path), text.getvalue().encode(errors="surrogateescape"))

    def __repr__(self) -> str:
        columns = "precision", "recall", "f1"
        rows = [
            (name, own["images"], *(f"{own[column]:.4f}" for column in columns))
            for name, own in self.per_class.items()
        ]
        table = tabulate(
            rows, ["class", "images", "precision", "recall", "F1"], disable_numparse=True
        )
        figures = [
            "95% interval {:.4f} to {:.4f}".format(*self.interval),
            f"balanced accuracy {self.balanced_accuracy:.4f}",
            f"majority share {self.majority_share:.4f}",
            *([] if self.top5_accuracy is None else [f"top-5 {self.top5_accuracy:.4f}"]),
        ]
        images = f"{len(self.labels):,} images ({self.split})"
        head = f"data={self.source}: accuracy {self.accuracy:.4f} on {images}"
        return "\n".join([head, ", ".join(figures), *self.notes, "", table])
