"""The one error that users see, and the checks that raise it."""

import difflib
import numbers
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any


class CnnjaxError(ValueError):
    """A fault in the user's input or surroundings. The shell prints it without a traceback."""


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put a name before any error about it."""
    try:
        yield
    except CnnjaxError as error:
        raise CnnjaxError(f"{name}: {error}") from error.__cause__


def unknown(what: str, name: object, known: Collection[str]) -> CnnjaxError:
    """The error for a name that is not in `known`, with the nearest match."""
    nearest = difflib.get_close_matches(str(name).lower(), known, n=1, cutoff=0.5)
    hint = f"; did you mean '{nearest[0]}'?" if nearest else "."
    choices = f" Choose from: {', '.join(known)}" if 0 < len(known) <= 40 else ""
    return CnnjaxError(f"unknown {what} '{name}'{hint}{choices}")


def check_choice(what: str, name: object, known: Collection[str]) -> None:
    if not isinstance(name, str) or name not in known:
        raise unknown(what, name, known)


def whole_number(what: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise CnnjaxError(f"{what} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def check_fraction(what: str, value: Any) -> None:
    if not isinstance(value, int | float) or not 0 <= value < 1:
        raise CnnjaxError(f"{what} must be at least 0 and below 1, not {value!r}")


def check_flag(what: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise CnnjaxError(f"{what} must be true or false, not {value!r}")
