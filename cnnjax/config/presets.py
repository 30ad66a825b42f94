"""Presets and users' own files, and the settings that they compose."""

import copy
import functools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from cnnjax.config import DEFAULT_PRESETS, DEFAULTS, GROUPS, KEYS, LAYER_KEYS, STUDIES, flatten
from cnnjax.errors import CnnjaxError, check_choice, unknown
from cnnjax.files import CONF


class Loader(yaml.SafeLoader):
    """Reads 1e-5 as a number and refuses a key that is given twice, as Hydra does."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(None, None, f"'{name}' is given twice", key.start_mark)
            seen.add(name)
        return node


Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]+[eE][-+]?\d+$"), None
)


def presets(group: str) -> list[str]:
    files = (CONF / group).rglob("*.yaml")
    return sorted(file.relative_to(CONF / group).with_suffix("").as_posix() for file in files)


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def read_file(group: str, path: Path) -> dict[str, Any]:
    try:
        content = path.expanduser().read_bytes()
        # A byte of an older encoding can only be in a comment or a name.
        text = content.decode(json.detect_encoding(content), "replace").replace("\xa0", " ")
        tree = yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        fault = "indent with spaces, not tabs" if "\\t" in str(error.problem) else error.problem
        raise CnnjaxError(f"cannot read the {group} file {path}, line {line}: {fault}") from None
    except (OSError, yaml.YAMLError) as error:
        raise CnnjaxError(f"cannot read the {group} file {path}: {error}") from None
    if not isinstance(tree, dict) or isinstance(tree.get("layers"), list):
        raise CnnjaxError(f"{path} must hold keys of '{group}'; a list of layers goes in 'stack'")
    return tree | {"name": tree.get("name") or path.stem} if group == "model" else tree


@functools.cache
def built_in(group: str, name: str) -> dict[str, Any]:
    """Shared by all callers, so not to be changed."""
    if group == "data" and name not in presets(group) and Path(name).expanduser().exists():
        source = "npz" if name.lower().endswith(".npz") else "folder"
        raise CnnjaxError(f"data names a kind of source: give data={source} data.path={name}")
    check_choice(group, name, presets(group))
    return read_file(group, CONF / group / f"{name}.yaml")


def read_preset(group: str, name: str) -> dict[str, Any]:
    """A preset by name, or a user's own file by its path."""
    return read_file(group, Path(name)) if is_yaml(name) else copy.deepcopy(built_in(group, name))


def study_choices(study: Mapping[str, Any]) -> dict[str, Any]:
    """The presets and dotted keys that an experiment's or a variant's file chooses."""
    entries = [entry for entry in study.get("defaults", ()) if isinstance(entry, Mapping)]
    named = {re.split("[ /]", key)[-1]: name for entry in entries for key, name in entry.items()}
    keys = flatten({key: value for key, value in study.items() if key in DEFAULTS})
    return {group: name for group, name in named.items() if group in GROUPS} | keys


def full_key(key: str) -> str:
    """`epochs` as `train.epochs`: a field's bare name serves where only one section has it."""
    if key in KEYS or key in DEFAULTS or key in STUDIES or key.startswith(LAYER_KEYS):
        return key
    matches = [known for known in KEYS if known.rpartition(".")[2] == key]
    if len(matches) > 1:
        raise CnnjaxError(f"'{key}' could be {' or '.join(matches)}; give the dotted key")
    if not matches:
        raise unknown("key", key, KEYS)
    return matches[0]


def choices(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings under their full keys, with an experiment, a variant and own files spelled out."""
    given = {full_key(key): value for key, value in settings.items()}
    chosen: dict[str, Any] = {}
    for group in STUDIES:
        if name := given.pop(group, None):
            chosen |= study_choices(built_in(group, name))
    for group in GROUPS:
        if isinstance(name := given.get(group), str) and is_yaml(name):
            given[group] = read_preset(group, name)
    return {key: value for key, value in chosen.items() if key not in given} | given


def is_chosen(key: str, chosen: Mapping[str, Any]) -> bool:
    """Whether `chosen` gives this key a value of its own; a preset's values do not count."""
    section, _, field = key.partition(".")
    return key in chosen or (isinstance(own := chosen.get(section), Mapping) and field in own)


def in_force(defaults: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Where both name a group's preset, `defaults` says nothing about that group."""
    replaced = GROUPS.keys() & chosen.keys() & defaults.keys()
    return {
        key: value
        for key, value in defaults.items()
        if key.partition(".")[0] not in replaced and not is_chosen(key, chosen)
    }


def compose(
    settings: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The whole config: presets, over them the keys of `defaults`, and over those `settings`."""
    chosen = choices(settings)
    values = in_force(choices(defaults or {}), chosen) | chosen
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
