"""Counts and values, as users read and type them."""

import json
from typing import Any


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def as_typed(value: Any) -> str:
    """An override's value."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
