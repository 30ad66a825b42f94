"""Data sources. Each is decoded once into a cache, and then loads as one uint8 Dataset."""

from cnnjax.data.dataset import Collection, Dataset, Loader
from cnnjax.data.preparation import Preparation
from cnnjax.data.sources import as_images, image_blocks, load_collection
from cnnjax.data.splitting import split

__all__ = [
    "Collection",
    "Dataset",
    "Loader",
    "Preparation",
    "as_images",
    "image_blocks",
    "load_collection",
    "split",
]
