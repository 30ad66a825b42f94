"""Rewrite a network's layers as equal steps that run faster on a platform."""

from cnnjax.lowerings.choose import CACHE_BYTES, LOWERINGS, lower, resolve
from cnnjax.lowerings.steps import Step

__all__ = ["CACHE_BYTES", "LOWERINGS", "Step", "lower", "resolve"]
