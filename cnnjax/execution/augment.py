"""Random changes to images, on the device. The random numbers come with the batch."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.ndimage import map_coordinates

from cnnjax.config import AugmentConfig
from cnnjax.geometry import Shape

NEIGHBOURS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
"""An image and its four one-pixel shifts."""


def copies(config: AugmentConfig) -> int:
    """How many times an epoch shows each image."""
    return len(NEIGHBOURS) if config.neighbours else 1


def draw(
    config: AugmentConfig, shape: Shape, order: np.ndarray, epoch: int, seed: int
) -> dict[str, np.ndarray]:
    """The changes for each example of an epoch. `order` numbers every copy of every image."""
    rng = np.random.default_rng([seed, epoch, 1])
    count = len(order)
    draws = {}
    if config.shift or config.neighbours:
        draws["shift"] = rng.integers(-config.shift, config.shift + 1, (count, 2), np.int32)
        draws["shift"] += NEIGHBOURS[order % copies(config)]
    if config.flip == "alternate":
        first = np.random.default_rng([seed, 0, 2]).random(count) < 0.5
        draws["flip"] = first[order] ^ bool(epoch % 2)
    elif config.flip:
        draws["flip"] = rng.random(count) < 0.5
    if config.cutout:
        draws["cutout"] = rng.integers(0, shape[:2], (count, 2), np.int32) - config.cutout // 2
    if config.rotate or config.zoom:
        draws["angle"] = np.radians(rng.uniform(-config.rotate, config.rotate, count), dtype="f4")
        draws["zoom"] = rng.uniform(1 - config.zoom, 1 + config.zoom, (count, 2)).astype("f4")
    return draws


def warp(images: Array, angles: Array, zooms: Array, fill: str) -> Array:
    """Stretch each axis, then turn anticlockwise, about the centre with linear interpolation."""
    centre = (np.array(images.shape[1:3], "f4") - 1) / 2
    down, across = np.indices(images.shape[1:3], "f4") - centre[:, None, None]

    def resample(plane: Array, angle: Array, zoom: Array) -> Array:
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        source = [
            centre[0] + (down * cos + across * sin) / zoom[0],
            centre[1] + (across * cos - down * sin) / zoom[1],
        ]
        return map_coordinates(plane, source, 1, "mirror" if fill == "reflect" else "constant")

    return jax.vmap(jax.vmap(resample, (2, None, None), 2))(images, angles, zooms)


def shift(images: Array, offsets: Array, limit: int, fill: str) -> Array:
    edges = ((0, 0), (limit, limit), (limit, limit), (0, 0))
    padded = jnp.pad(images, edges, "reflect" if fill == "reflect" else "constant")

    def crop(image: Array, offset: Array) -> Array:
        corner = (limit - offset[0], limit - offset[1], jnp.int32(0))
        return lax.dynamic_slice(image, corner, images.shape[1:], allow_negative_indices=False)

    return jax.vmap(crop)(padded, offsets)


def augment(config: AugmentConfig, images: Array, draws: dict[str, Array]) -> Array:
    if "angle" in draws:
        images = warp(images, draws["angle"], draws["zoom"], config.fill)
    if "shift" in draws:
        images = shift(images, draws["shift"], config.shift + config.neighbours, config.fill)
    if "flip" in draws:
        images = jnp.where(draws["flip"][:, None, None, None], images[:, :, ::-1], images)
    if "cutout" in draws:
        rows, columns = (
            jnp.arange(images.shape[1 + axis]) - draws["cutout"][:, axis, None] for axis in (0, 1)
        )
        rows, columns = ((offset >= 0) & (offset < config.cutout) for offset in (rows, columns))
        images = jnp.where((rows[:, :, None] & columns[:, None, :])[..., None], 0, images)
    return images


def views(config: AugmentConfig, images: Array) -> list[Array]:
    """The versions of each image whose outputs are averaged at evaluation."""
    seen = [images]
    for pixels in (-1, 1) if config.test_shift else ():
        offsets = jnp.full((len(images), 2), pixels, jnp.int32)
        seen.append(shift(images, offsets, 1, config.fill))
    return seen + [view[:, :, ::-1] for view in seen] if config.test_flip else seen


def nudge(images: np.ndarray, pixels: int) -> np.ndarray:
    """On the host, move the images in the eight directions by turns. Edges are repeated."""
    padded = np.pad(images, ((0, 0), (pixels, pixels), (pixels, pixels), (0, 0)), "edge")
    corners = [corner for corner in np.ndindex(3, 3) if corner != (1, 1)]
    moved, (height, width) = np.empty_like(images), images.shape[1:3]
    for turn, (top, left) in enumerate(pixels * np.array(corners)):
        moved[turn::8] = padded[turn::8, top : top + height, left : left + width]
    return moved
