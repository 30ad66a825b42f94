"""Data sources. Each is decoded once into a cache, and then loads as one uint8 Dataset."""

from cnnjax.data.dataset import Collection, Dataset, Loader, split
from cnnjax.data.sources import as_images, image_blocks, load_collection

__all__ = [
    "Collection",
    "Dataset",
    "Loader",
    "as_images",
    "image_blocks",
    "load_collection",
    "split",
]
