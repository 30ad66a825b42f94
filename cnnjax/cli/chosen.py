"""From a config that Hydra composed, back to what the user chose, as Python would give it."""

import re
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from cnnjax.config import DEFAULT_PRESETS, DEFAULTS, KEYS, STUDIES
from cnnjax.config.presets import built_in, compose, is_yaml, read_file, study_choices
from cnnjax.errors import unknown
from cnnjax.files import CONF


def _fields(tree: dict[str, Any]) -> dict[str, Any]:
    """Each key's whole value, under its dotted name."""
    fields: dict[str, Any] = {}
    for name, value in tree.items():
        is_section = isinstance(value, dict) and isinstance(DEFAULTS.get(name), dict)
        fields |= {f"{name}.{k}": v for k, v in value.items()} if is_section else {name: value}
    return fields


def _file(group: str, name: str, hydra: DictConfig) -> dict[str, Any]:
    """What a choice's own file holds. It may be the user's, by its path or in a --config-dir."""
    if (CONF / group / f"{name}.yaml").is_file():
        return built_in(group, name)
    folders = [source.path for source in hydra.runtime.config_sources if source.schema == "file"]
    places = [Path(hydra.runtime.cwd, Path(name).expanduser())] if is_yaml(name) else []
    places += [Path(folder, group, f"{name}.yaml") for folder in folders]
    return next((read_file(group, place) for place in places if place.is_file()), {})


def chosen_in(tree: dict[str, Any], hydra: DictConfig) -> dict[str, Any]:
    """Presets and dotted keys that compose to `tree`, and leave out what is only a default."""
    values, picked = _fields(DEFAULTS) | _fields(tree), hydra.runtime.choices
    if strange := [key for key in values if key not in KEYS]:
        raise unknown("key", strange[0], KEYS)
    lines = OmegaConf.to_container(hydra.overrides.task)
    named = {re.split(r"[=\[]", str(line).lstrip("+~"))[0] for line in lines or ()}
    for group in filter(picked.get, STUDIES):
        named |= study_choices(_file(group, picked[group], hydra)).keys()
    chosen: dict[str, Any] = {}
    for group, default in DEFAULT_PRESETS.items():
        name = picked.get(group)
        if not (CONF / group / f"{name}.yaml").is_file():
            own = _file(group, name, hydra) if name else {}
            chosen[group] = {key: value for key, value in tree[group].items() if key in own}
        elif group in named or name != default:
            chosen[group] = name
    named = {".".join(key.split(".")[:2]) for key in named}
    # Whatever else Hydra did to a value, by an interpolation or a nested file, is a choice too.
    unchosen = _fields(DEFAULTS) | _fields(compose(chosen))
    return chosen | {k: v for k, v in values.items() if k in named or v != unchosen[k]}
