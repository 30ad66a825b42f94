"""Data sources. Each is decoded once into a cache, and then loads as one uint8 Dataset."""

from cnnjax.data.dataset import Collection, Dataset, Loader
from cnnjax.data.inputs import as_images, image_blocks
from cnnjax.data.preparation import Preparation
from cnnjax.data.sources import load_collection
from cnnjax.data.splitting import split
from cnnjax.data.surveying import Survey, survey

__all__ = [
    "Collection",
    "Dataset",
    "Loader",
    "Preparation",
    "Survey",
    "as_images",
    "image_blocks",
    "load_collection",
    "split",
    "survey",
]
