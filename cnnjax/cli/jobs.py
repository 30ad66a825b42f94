"""Each job's Hydra config, without composing every one of them from its files."""

import copy
import functools
import re
from collections.abc import Sequence

from hydra._internal.config_loader_impl import get_overrides_dirname
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from cnnjax.config import KEYS, LAYER_KEYS


class JobConfigs:
    """Takes the place of the loader's `load_sweep_config`, which needs 45 ms for a job.

    Jobs that choose the same presets and differ only in plain values are copies of the first.
    """

    def __init__(self, loader: ConfigLoader) -> None:
        self.compose = loader.load_sweep_config
        self.parse = functools.cache(OverridesParser.create().parse_override)
        self.templates: dict[tuple[str | None, ...], DictConfig] = {}
        self.checked: dict[tuple[str, ...], DictConfig] = {}
        vars(loader)["load_sweep_config"] = self._check

    def _check(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        """The sweeper composes every job to check it, before the launcher needs the same."""
        self.checked[tuple(sweep_overrides)] = config = self._load(master_config, sweep_overrides)
        return config

    def take(self, master: DictConfig, lines: Sequence[str]) -> DictConfig:
        return self.checked.pop(tuple(lines), None) or self._load(master, list(lines))

    def _load(self, master: DictConfig, lines: list[str]) -> DictConfig:
        overrides = [self.parse(line) for line in lines]
        if any(map(_depends_on_order, overrides)):
            return self.compose(master, lines)
        form = tuple(_without_plain_value(override) for override in overrides)
        if form not in self.templates:
            self.templates[form] = self.compose(master, lines)
        config = copy.deepcopy(self.templates[form])
        for override in filter(_is_plain, overrides):
            OmegaConf.update(config, override.key_or_group, override.value())
        task = [override for override in overrides if not override.is_hydra_override()]
        naming = config.hydra.job.config.override_dirname
        config.hydra.job.override_dirname = get_overrides_dirname(overrides=task, **naming)
        config.hydra.overrides.task = [override.input_line for override in task]
        return config


def _depends_on_order(override: Override) -> bool:
    is_item = re.search(r"\[|\.\d", override.key_or_group) is not None
    return is_item or override.is_delete() or isinstance(override.value(), dict)


def _is_plain(override: Override) -> bool:
    return override.key_or_group in KEYS or override.key_or_group.startswith(LAYER_KEYS)


def _without_plain_value(override: Override) -> str | None:
    line = str(override.input_line)
    return line.partition("=")[0] if _is_plain(override) else line
