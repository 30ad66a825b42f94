"""From the values of each swept key to the points of a grid."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from cnnjax.config.presets import built_in
from cnnjax.errors import CnnjaxError

if TYPE_CHECKING:
    from hydra.core.config_loader import ConfigLoader
    from hydra.core.override_parser.types import Override

T = TypeVar("T")
MOST_TRIALS = 10_000


def points(axes: Iterable[Iterable[T]]) -> list[tuple[T, ...]]:
    """Every combination. No axis is read past the limit, however long it is."""
    values = [list(itertools.islice(axis, MOST_TRIALS + 1)) for axis in axes]
    if math.prod(map(len, values)) > MOST_TRIALS:
        raise CnnjaxError(
            f"this grid has more than {MOST_TRIALS:,} trials, the limit for one command; "
            "sweep fewer values, or search with hydra/sweeper=optuna"
        )
    return list(itertools.product(*values))


def parse(lines: Sequence[str], loader: "ConfigLoader | None" = None) -> list["Override"]:
    from hydra.core.override_parser.overrides_parser import OverridesParser

    return OverridesParser.create(loader).parse_overrides(list(lines))


def job_lines(overrides: Iterable["Override"]) -> list[tuple[str, ...]]:
    """The overrides of each job in a grid. A key's last mention counts, in its first place."""

    def lines(override: "Override") -> Iterable[str]:
        key = override.get_key_element()
        if not override.is_sweep_override():
            return [f"{key}={override.get_value_element_as_str()}"]
        if not override.is_discrete_sweep():
            raise CnnjaxError(f"{override.input_line} needs a search: add hydra/sweeper=optuna")
        return (f"{key}={value}" for value in override.sweep_string_iterator())

    return points({override.get_key_element(): lines(override) for override in overrides}.values())


def experiment_grid(name: str | None) -> dict[str, list[Any]]:
    """What an experiment sweeps."""
    study = built_in("experiment", name) if name else {}
    swept = study.get("hydra", {}).get("sweeper", {}).get("params", {})
    overrides = parse([f"{key}={values}" for key, values in swept.items()]) if swept else []
    return {
        own.key_or_group: list(own.sweep_iterator()) if own.is_sweep_override() else [own.value()]
        for own in overrides
    }
