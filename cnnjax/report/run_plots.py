"""Pictures of one trained network."""

import math

import matplotlib as mpl
import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from cnnjax.geometry import dimensions
from cnnjax.inference.evaluation import Evaluation
from cnnjax.inference.model import Model
from cnnjax.report.drawing import Picture, canvas, clipped, evenly, label_ticks, mosaic, show
from cnnjax.report.inspection import Signals, field_box
from cnnjax.summary import Summary

PER_ROW, MOST_FILTERS, MAPS, MISTAKES = 5, 128, 6, 15
MOST_FIELDS, MOST_MAPS = 8, 18


def receptive_fields(summary: Summary, image: np.ndarray) -> Picture:
    known = [layer for layer in summary.layers if layer.receptive_field]
    layers = [layer for layer in known if layer.output_shape[1:] and layer.local_field != (1, 1)]
    layers = [layers[at] for at in evenly(len(layers), MOST_FIELDS)]
    figure, axes = canvas(2.8, 2.8, bare=True)
    show(axes, image, size=max(image.shape[:2]))
    for rank, layer in enumerate(layers):
        (top, left), size = field_box(layer, layer.output_shape[0] // 2, layer.output_shape[1] // 2)
        colour = mpl.colormaps["turbo"](0.15 + 0.75 * rank / max(len(layers) - 1, 1))
        label = f" {clipped(layer.name)}: {dimensions(size.tolist())}"
        axes.add_patch(
            Rectangle(
                (left, top), *size[::-1], fill=False, color=colour, linewidth=1.6, label=label
            )
        )
    axes.autoscale()
    caption = "No layer looks at only a part of the image, so there is no field to outline."
    if layers:
        axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False)
        whole = np.all(np.array(layers[-1].receptive_field) >= image.shape[:2])
        reach = (
            "the whole image" if whole else "only a part; larger shapes are left to later layers"
        )
        caption = f"What each layer's central unit sees. A unit of {layers[-1].name} sees {reach}."
    return Picture.of(figure, "receptive_fields", "Receptive fields", caption)


def first_filters(model: Model) -> Picture | None:
    net = model.network
    name = next((name for name in net.names if "w" in model.params.get(name, {})), None)
    if name is None:
        return None
    w, shape = model.params[name]["w"], net.nodes[net.names.index(name)].shape
    if w.ndim == 6:  # locally connected: those of the central position
        w = w[len(w) // 2, w.shape[1] // 2]
    if w.ndim == 2 and len(shape) == 3:
        w = w.reshape(*shape, -1)
    if w.ndim != 4:
        return None
    filters, limit = np.moveaxis(w, 3, 0)[:MOST_FILTERS], float(np.abs(w).max()) or 1.0
    columns = min(len(filters), math.ceil(math.sqrt(1.6 * len(filters))))
    figure, axes = canvas(4.6, 3.2)
    axes.set_axis_off()
    if w.shape[2] == 3:
        axes.imshow(np.nan_to_num(mosaic(0.5 + filters / (2 * limit), columns), nan=1).clip(0, 1))
    else:
        axes.imshow(mosaic(filters.mean(3), columns), "RdBu_r", vmin=-limit, vmax=limit)
    scale = mpl.cm.ScalarMappable(
        mpl.colors.Normalize(-limit, limit), "gray" if w.shape[2] == 3 else "RdBu_r"
    )
    figure.colorbar(
        scale, ax=axes, label="weight, in each colour channel" if w.shape[2] == 3 else "weight"
    )
    caption = (
        f"{len(filters)} of {w.shape[3]}. Edges and spots are filters that have learned; "
        "speckle is one that is still near its random start."
    )
    return Picture.of(figure, "filters", f"Filters of {name}", caption)


def _tiles(values: np.ndarray, channels: np.ndarray) -> np.ndarray:
    if values.ndim == 3:
        return mosaic(np.moveaxis(values[..., channels], 2, 0), MAPS)
    columns = min(len(values), math.ceil(math.sqrt(MAPS * len(values))) if len(values) > 16 else 16)
    return np.pad(values, (0, -len(values) % columns), constant_values=np.nan).reshape(-1, columns)


def signal_maps(names: list[str], signals: Signals, label: str) -> Picture:
    shown = evenly(len(names), MOST_MAPS)
    figure, axes = canvas(8, 0.58 * (len(shown) + 0.4), bare=True)
    channels = np.zeros(0, int)
    for row, at in enumerate(shown):
        name, values, delta = names[at], signals.activations[at], signals.deltas[at]
        same_channels = row and values.shape[-1] == signals.activations[shown[row - 1]].shape[-1]
        if values.ndim == 3 and not same_channels:
            channels = np.sort(np.argsort(-values.std((0, 1)))[:MAPS])
        axes.text(
            -0.15,
            row + 0.45,
            f"{clipped(name, 14)}\n{dimensions(values.shape)}",
            ha="right",
            va="center",
        )
        for left, array in (0, values), (MAPS + 0.3, delta):
            limit, tiles = float(np.abs(array).max()) or 1.0, _tiles(array, channels)
            extent = (left, left + MAPS, row + 0.9, row)
            axes.imshow(tiles, "RdBu_r", vmin=-limit, vmax=limit, extent=extent, aspect="auto")
    axes.text(MAPS / 2, -0.15, "activations ↓", ha="center")
    axes.text(1.5 * MAPS + 0.3, -0.15, "δ ↑", ha="center")
    axes.set(xlim=(-1.2, 2 * MAPS + 0.3), ylim=(len(shown), -0.4))
    caption = (
        f"Up to {MAPS} channels of each layer's output, and the δ that the hand-written rules send "
        f"back from the loss for the class “{label}”. Red is positive; each row has its own scale."
        " Where δ is blank, this image teaches the layer nothing."
    )
    return Picture.of(figure, "maps", "Activation and δ maps", caption)


def patch_grid(patches: np.ndarray, layer: str, filters: list[int], searched: int) -> Picture:
    rows, columns = patches.shape[:2]
    figure, axes = canvas(0.4 * (columns + 1.5), 0.4 * rows, bare=True)
    tiles = np.nan_to_num(mosaic(patches.reshape(-1, *patches.shape[2:]), columns), nan=255)
    pixels = tiles.astype(np.uint8) if tiles.shape[2] == 3 else tiles.mean(2)
    axes.imshow(pixels, "gray", vmin=0, vmax=255, extent=(0, columns, rows, 0))
    for row, number in enumerate(filters):
        axes.text(-0.15, row + 0.5, f"filter {number}", ha="right", va="center")
    axes.set(xlim=(-1.5, columns))
    caption = (
        f"What a row has in common is what its filter detects. From {searched:,} held-out images."
    )
    return Picture.of(figure, "patches", f"What excites the filters of {layer}", caption)


def confusion(evaluation: Evaluation) -> Picture:
    counts, classes = evaluation.confusion, evaluation.classes
    step = math.ceil(len(classes) / 500)
    side = float(np.clip(0.35 * len(classes), 2.5, 9.5))
    figure, axes = canvas(1.2 * side, side)
    image = axes.imshow(
        counts, "Blues", norm=PowerNorm(0.4), interpolation="nearest" if step == 1 else "auto"
    )
    figure.colorbar(image, label="images", shrink=0.8, ticks=MaxNLocator(4, integer=True))
    label_ticks(axes.yaxis, classes, 50)
    label_ticks(axes.xaxis, classes, 50, turn=True)
    axes.set(ylabel="true class", xlabel="predicted class")
    for row, column in np.argwhere(counts) if len(classes) <= 16 else ():
        colour = "white" if np.greater(image.norm(counts[row, column]), 0.6) else "black"
        axes.text(
            column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=7
        )
    caption = f"{100 * evaluation.accuracy:.2f}% right, of {counts.sum():,} held-out images."
    if np.count_nonzero(counts.sum(0)) == 1:
        caption += " It gives one answer for every image."
    caption += (
        f" Balanced accuracy is {evaluation.balanced_accuracy:.1%}, and the commonest class alone"
        f" gives {evaluation.majority_share:.1%}."
    )
    errors = counts * ~np.eye(len(counts), dtype=bool)
    if errors.any():
        true, said = (classes[at] for at in np.unravel_index(errors.argmax(), errors.shape))
        caption += (
            f" The commonest mistake, made {errors.max():,} times, takes “{true}” for “{said}”."
        )
    return Picture.of(figure, "confusion", "Confusion matrix", caption)


def mistakes(evaluation: Evaluation, images: np.ndarray) -> Picture | None:
    confidence = evaluation.probabilities.max(1)
    wrong = np.flatnonzero(evaluation.predictions != evaluation.labels)
    worst = wrong[np.argsort(-confidence[wrong])][:MISTAKES]
    if not len(worst):
        return None
    columns, rows = PER_ROW, math.ceil(len(worst) / PER_ROW)
    figure, axes = canvas(0.92 * columns, 0.92 * 1.35 * rows, bare=True)
    show(axes, np.full((1, 1, 1), 255), size=columns)  # so that even one makes a large image
    for position, row in enumerate(worst):
        left, top = position % PER_ROW, position // PER_ROW * 1.35
        show(axes, images[evaluation.index[row]], left, top, 0.9)
        true, said = (
            clipped(evaluation.classes[c[row]], 8)
            for c in (evaluation.labels, evaluation.predictions)
        )
        axes.text(
            left, top + 0.94, f"is {true}\n{confidence[row]:.0%} {said}", va="top", fontsize=8
        )
    axes.set(xlim=(0, columns), ylim=(1.35 * rows, 0))
    caption = "If the network's answers look right to you, the labels are at fault."
    return Picture.of(figure, "mistakes", "The most confident mistakes", caption)
