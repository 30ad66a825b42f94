"""Each job's Hydra config, without composing every one of them from its files."""

import copy
import functools
import re
from collections.abc import Sequence

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf, open_dict

from cnnjax.config import KEYS, LAYER_KEYS


class JobConfigs:
    """Hydra needs 45 ms for a job. Jobs that differ only in plain values share one composition."""

    def __init__(self, loader: ConfigLoader, master: DictConfig) -> None:
        self.compose = functools.partial(loader.load_sweep_config, master)
        self.parse = functools.cache(OverridesParser.create().parse_override)
        self.templates: dict[tuple[str | None, ...], DictConfig] = {}

    def borrow(self, lines: Sequence[str], number: int) -> DictConfig:
        """A job's config, which is good until the next call."""
        overrides = [self.parse(line) for line in lines]
        is_unique = any(map(_depends_on_order, overrides))
        form = tuple(lines if is_unique else map(_without_plain_value, overrides))
        if form not in self.templates:
            self.templates[form] = self.compose(list(lines))
        config = self.templates[form]
        for override in () if is_unique else filter(_is_plain, overrides):
            OmegaConf.update(config, override.key_or_group, override.value())
        task = [override for override in overrides if not override.is_hydra_override()]
        naming = config.hydra.job.config.override_dirname
        named = sorted(str(o.input_line) for o in task if o.key_or_group not in naming.exclude_keys)
        config.hydra.overrides.task = [override.input_line for override in task]
        with open_dict(config):
            job = config.hydra.job
            job.override_dirname = naming.item_sep.join(named).replace("=", naming.kv_sep)
            job.id = job.num = number
        return config

    def copy(self, lines: Sequence[str], number: int) -> DictConfig:
        return copy.deepcopy(self.borrow(lines, number))


def _depends_on_order(override: Override) -> bool:
    is_item = re.search(r"\[|\.\d", override.key_or_group) is not None
    return is_item or override.is_delete() or isinstance(override.value(), dict)


def _is_plain(override: Override) -> bool:
    return override.key_or_group in KEYS or override.key_or_group.startswith(LAYER_KEYS)


def _without_plain_value(override: Override) -> str | None:
    line = str(override.input_line)
    return line.partition("=")[0] if _is_plain(override) else line
