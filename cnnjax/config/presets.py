"""Presets and users' own files, and the settings that they compose."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from cnnjax.config import DEFAULT_PRESETS, GROUPS, KEYS, LAYER_KEYS
from cnnjax.errors import CnnjaxError, check_choice, unknown
from cnnjax.files import CONF


class Loader(yaml.SafeLoader):
    """Reads 1e-5 as a number, as Hydra does."""


Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]+[eE][-+]?\d+$"), None
)


def presets(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def read_preset(group: str, name: str) -> dict[str, Any]:
    """A preset by name, or a user's own file by its path."""
    if not (own := is_yaml(name)):
        if group == "data" and name not in presets(group) and Path(name).expanduser().exists():
            source = "npz" if name.lower().endswith(".npz") else "folder"
            raise CnnjaxError(f"data names a kind of source: give data={source} data.path={name}")
        check_choice(group, name, presets(group))
    path = Path(name).expanduser() if own else CONF / group / f"{name}.yaml"
    try:
        tree = yaml.load(path.read_bytes(), Loader)
    except (OSError, yaml.YAMLError) as error:
        raise CnnjaxError(f"cannot read the {group} file {name}: {error}") from None
    if not isinstance(tree, dict) or isinstance(tree.get("layers"), list):
        raise CnnjaxError(f"{name} must hold keys of '{group}'; a list of layers goes in 'stack'")
    return {"name": path.stem} | tree if group == "model" else tree


def full_key(key: str) -> str:
    """`epochs` as `train.epochs`: a field's bare name serves where only one section has it."""
    if key in KEYS or key in GROUPS or key.startswith(LAYER_KEYS):
        return key
    if key == "experiment":
        raise CnnjaxError("experiments run from the shell; MLflow's is 'tracking.experiment'")
    matches = [known for known in KEYS if known.rpartition(".")[2] == key]
    if len(matches) > 1:
        raise CnnjaxError(f"'{key}' could be {' or '.join(matches)}; give the dotted key")
    if not matches:
        raise unknown("key", key, KEYS)
    return matches[0]


def compose(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Presets, then dotted keys over them: for Python what Hydra does for the shell."""
    values = {full_key(key): value for key, value in settings.items()}
    tree: dict[str, Any] = {}
    for group, default in DEFAULT_PRESETS.items():
        preset = values.pop(group, default)
        tree[group] = dict(preset) if isinstance(preset, Mapping) else read_preset(group, preset)
    for key, value in values.items():
        *sections, field = key.split(".")
        node = tree
        for section in sections:
            node[section] = node = dict(node.get(section, {}))
        node[field] = value
    return tree
