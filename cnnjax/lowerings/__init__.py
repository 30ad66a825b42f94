"""Rewrite a network's layers as equal steps that run faster on a platform."""

from cnnjax.lowerings.cpu import CACHE_BYTES
from cnnjax.lowerings.lower import LOWERINGS, lower, resolve
from cnnjax.lowerings.steps import Step

__all__ = ["CACHE_BYTES", "LOWERINGS", "Step", "lower", "resolve"]
