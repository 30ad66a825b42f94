"""What goes on inside a trained network, as arrays."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from cnnjax.execution.runtime import compiler_options
from cnnjax.inference.model import Model
from cnnjax.layers import Mode
from cnnjax.losses import LOSSES
from cnnjax.passes import trace
from cnnjax.summary import LayerSummary, summarize

SEARCH_MULTIPLY_ADDS, MOST_SEARCHED = 1e10, 1024


@dataclass(frozen=True)
class Signals:
    """One image's way through the network. Both lists start at the pixels."""

    activations: list[np.ndarray]
    deltas: list[np.ndarray]


def signals(model: Model, image: np.ndarray, label: int) -> Signals:
    """The δ are those that the hand-written rules send back from the loss for `label`."""

    @functools.partial(jax.jit, compiler_options=compiler_options(brief=True))
    def both_ways(params: dict, x: jax.Array) -> tuple[list[jax.Array], list[jax.Array]]:
        forward = trace(params, x, Mode(), model.network.steps("lax"))
        target = jax.nn.one_hot(jnp.array([label]), len(model.classes))
        return forward.values, forward.backward(LOSSES[model.loss].delta(forward.output, target))[1]

    values, deltas = jax.device_get(both_ways(model.params, model.inputs(image[None])))
    return Signals([value[0] for value in values], [delta[0] for delta in deltas])


def field_box(layer: LayerSummary, row: int, column: int) -> tuple[np.ndarray, np.ndarray]:
    """The corner and the size of what one unit sees."""
    corner = np.array(layer.start) + np.array(layer.jump) * (row, column)
    return corner, np.array(layer.receptive_field)


def search_size(model: Model) -> int:
    """How many images `exciting_patches` can look through in about a second."""
    cost = max(summarize(model.network).multiply_adds, 1)
    return int(np.clip(SEARCH_MULTIPLY_ADDS / cost, 16, MOST_SEARCHED))


def exciting_patches(
    model: Model, images: np.ndarray, name: str, filters: list[int], count: int
) -> np.ndarray:
    """(filters, count, H, W, C): where each filter fires most, at most once in an image."""
    depth = model.network.names.index(name)
    layer = summarize(model.network).layers[depth]

    @functools.partial(jax.jit, compiler_options=compiler_options(brief=True))
    def peaks(params: dict, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        maps = trace(params, x, Mode(), model.network.steps("lax")[: depth + 1]).output
        maps = maps[..., np.array(filters)].reshape(len(x), -1, len(filters))
        return maps.max(1), maps.argmax(1)

    block = min(len(images), 64)
    blocks = [
        images[np.arange(start, start + block) % len(images)]
        for start in range(0, len(images), block)
    ]
    found = [peaks(model.params, model.inputs(part)) for part in blocks]
    strength, place = (np.concatenate(part)[: len(images)] for part in zip(*found, strict=True))

    def patch(image: int, position: int) -> np.ndarray:
        corner, field = field_box(layer, *divmod(position, layer.output_shape[1]))
        size = np.minimum(field, images.shape[1:3])
        corner += (field - size) // 2
        rows, columns = (np.arange(length) + at for at, length in zip(corner, size, strict=True))
        inside = np.outer(
            (rows >= 0) & (rows < images.shape[1]), (columns >= 0) & (columns < images.shape[2])
        )
        pixels = images[image].take(rows, 0, mode="clip").take(columns, 1, mode="clip")
        return np.where(inside[..., None], pixels, np.uint8(128))

    best = np.argsort(-strength, axis=0, kind="stable")[:count].T
    return np.array(
        [[patch(image, place[image, at]) for image in row] for at, row in enumerate(best)]
    )
