"""What a page says of its sweep: the command that repeats it, and where its runs are."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cnnjax.config import GROUPS, LAYER_KEYS, flatten, validate
from cnnjax.config.presets import compose, presets
from cnnjax.statistics.findings import STAGE
from cnnjax.statistics.rates import RATE
from cnnjax.text import as_typed
from cnnjax.tracking.dashboard import run_link
from cnnjax.tracking.location import Location
from cnnjax.tracking.records import COMMAND, SHORT_ID, Result, SweepRun


@dataclass(frozen=True)
class Links:
    location: Location
    experiment_id: str

    def short(self, run_id: str) -> str:
        return run_id[:SHORT_ID]

    def command(self, run_id: str) -> str:
        store = [f"tracking.uri={self.location.portable_name}"] * self.location.named
        return _private(shlex.join(["cnnjax", "predict", self.short(run_id), "IMAGE", *store]))

    def address(self, run_id: str) -> str | None:
        """Where there is a server."""
        if not self.location.uri.startswith("http"):
            return None
        return run_link(str(self.location), self.experiment_id, run_id)


def sweep_command(
    sweep: SweepRun, config: dict | None, trials: Sequence[Result], planned: bool
) -> str:
    """As it was typed or, for a sweep from Python or from 0.3.0, as it could have been."""
    if typed := sweep.tags.get(COMMAND):
        return _private(typed)
    keys = dict.fromkeys(key for trial in trials for key in trial.settings if key != STAGE)
    swept = {k: dict.fromkeys(t.settings[k] for t in trials if k in t.settings) for k in keys}
    if not planned:
        return run_command(config, swept) if config else ""
    repeats = [f"compare.trials={sum('seed' in trial.settings for trial in trials)}"]
    own = {"seed", *{RATE} & swept.keys()}
    words = (
        _overrides(config, {k: [] if k in own else v for k, v in swept.items()}) if config else []
    )
    return shlex.join(["cnnjax", "compare", *words, *repeats])


def run_command(config: dict, swept: dict[str, Any] | None = None) -> str:
    return shlex.join(["cnnjax", "train", *["-m"] * bool(swept), *_overrides(config, swept or {})])


def _overrides(config: dict, swept: dict[str, Any]) -> list[str]:
    """The presets, each value that differs from theirs, and the swept values."""
    names = {group: config[group][field] for group, field in GROUPS.items()}
    known = {group: name for group, name in names.items() if name in presets(group)}
    usual = flatten(validate(compose(known)).model_dump())
    values = names | {
        key: value
        for key, value in flatten(config).items()
        if value != usual.get(key) and key not in (f"{g}.{field}" for g, field in GROUPS.items())
    }
    if values.get("data.path"):  # a page that is passed on should not show the user's folders
        values["data.path"] = Path(values["data.path"]).name
    # A swept preset brings values of its own, which cannot be told from typed ones.
    fixed = {
        key: as_typed(value)
        for key, value in values.items()
        if not {key, key.partition(".")[0]} & swept.keys()
    }
    pairs = fixed | {key: ",".join(levels) for key, levels in swept.items() if levels}
    return [f"{'+' * key.startswith(LAYER_KEYS)}{key}={value}" for key, value in pairs.items()]


def _private(command: str) -> str:
    return command.replace(f"={Path.home()}/", "=~/")
