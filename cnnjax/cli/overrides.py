"""Between the command line and Hydra: defaults, users' own files, secrets and plain errors."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cnnjax.cli.chosen import chosen_in
from cnnjax.config import DEFAULTS, GROUPS, KEYS, LAYER_KEYS, Config, validate
from cnnjax.config.presets import is_yaml, read_preset
from cnnjax.errors import CnnjaxError, unknown
from cnnjax.files import CONF
from cnnjax.sweep.defaults import with_defaults
from cnnjax.sweep.requests import Request
from cnnjax.tracking.location import redact

OVERRIDE = re.compile(r"([+~]*)([\w.]+)=(.*)", re.DOTALL)
NAMES = [*GROUPS, "experiment", *KEYS]
TEXT_KEYS = (
    "model.weights",
    "data.path",
    "data.mirror",
    "tracking.uri",
    "tracking.experiment",
    "tracking.name",
)
SECRET_HOMES = {"tracking.uri": "MLFLOW_TRACKING_URI", "data.mirror": "CNNJAX_MIRROR"}
QUOTES = "'\""
PLAIN_TEXT = re.compile(r"[a-zA-Z0-9_/:.+\-%*@?|]*")


class Refusal(BaseException):
    """A job that never began. Hydra would report an ordinary exception as a failed one."""


def prepare(arguments: list[str], sweeping: bool = False) -> list[str]:
    """Register the defaults and any of the user's files, and return arguments fit for Hydra."""
    configs = ConfigStore.instance()
    configs.store(name="base", node=DEFAULTS)
    Plugins.instance()  # they register their own defaults
    if "optuna.yaml" in configs.list("hydra/sweeper"):
        search = configs.load("hydra/sweeper/optuna.yaml")
        search.node.direction = "maximize"  # jobs return an accuracy
        configs.store("optuna", search.node, search.group, provider=search.provider)
    return [_prepare(argument, sweeping) for argument in arguments]


def _prepare(argument: str, sweeping: bool) -> str:
    flag = argument.removeprefix("--").partition("=")[0].replace("-", "_")
    if argument.startswith("--") and (meant := [k for k in NAMES if k.split(".")[-1] == flag]):
        raise CnnjaxError(f"settings are not flags: write {meant[0]}=VALUE")
    if not (match := OVERRIDE.fullmatch(argument)):
        return argument
    prefix, key, value = match.groups()
    sections = {*DEFAULTS, "experiment", "variant", "hydra"}
    if not (prefix or key in KEYS or key in sections or key.startswith(("hydra.", LAYER_KEYS))):
        raise unknown("key", key, NAMES)
    if key in SECRET_HOMES and redact(value) != value:
        # Hydra writes every override into its logs and job folders, so it must not see this one.
        os.environ[SECRET_HOMES[key]] = value.strip("'\"")
        return f"{key}=${{oc.env:{SECRET_HOMES[key]}}}"
    for home in SECRET_HOMES:
        if home.startswith(f"{key}.") and value.startswith("{") and redact(value) != value:
            raise CnnjaxError(f"Hydra would write down that password: give {home}=… by itself")
    if key in GROUPS:
        return f"{prefix}{key}={_presets(key, value)}"
    if key == "hydra.sweeper.storage" and "://" in value:
        # Optuna 2 forgets to commit under SQLAlchemy 2, which MLflow brings.
        storage = f"_target_:optuna.storages.RDBStorage,url:{_quoted(value.strip(QUOTES))}"
        options = "engine_kwargs:{isolation_level:AUTOCOMMIT},_convert_:all"
        return f"{prefix}{key}={{{storage},{options}}}"
    is_list = sweeping and "," in value and not (key == "data.path" and _exists(value))
    is_grammar = value[:1] in "'\"" or "${" in value or is_list
    return f"{prefix}{key}={_quoted(value)}" if key in TEXT_KEYS and not is_grammar else argument


def _exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 (any text, however long)


def _presets(group: str, value: str) -> str:
    """A group's choices, with any of the user's own files among them made known to Hydra."""
    is_file = os.path.isfile(value.strip("'\""))  # noqa: PTH113 (any text, however long)
    names = [name.strip("'\"") for name in ([value] if is_file else value.split(","))]
    files = [name for name in names if _is_users_file(group, name)]
    for name in files:
        folder, _, file = f"{group}/{name}".rpartition("/")
        folder = re.sub("/+", "/", folder).rstrip("/")
        ConfigStore.instance().store(file, read_preset(group, name), folder, package=group)
    return ",".join(map(_quoted, names)) if files else value


def _is_users_file(group: str, name: str) -> bool:
    is_path = re.search("[/.]", name) is not None and Path(name).exists()
    return is_yaml(name) or (group == "data" and is_path)


def _quoted(text: str) -> str:
    """Hydra's grammar would refuse the brackets, commas and accents in ordinary names."""
    if PLAIN_TEXT.fullmatch(text):
        return text
    return "'" + re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), text) + "'"


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except Refusal as error:
        raise CnnjaxError(str(error)) from None
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if error.options:
            raise unknown(group, name, error.options) from None
        raise CnnjaxError(str(error).partition("\n\nConfig search path")[0]) from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        cause = f"\n{error.__cause__}" if isinstance(error.__cause__, ValueError) else ""
        raise CnnjaxError(f"{error}{cause}".strip()) from None


def plain(config: DictConfig) -> dict[str, Any]:
    keys = [str(key) for key in config if key != "hydra"]
    values = {key: config[key] for key in keys}
    return {
        key: OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        for key, value in values.items()
    }


def request_for(arguments: list[str], config_dir: str | None = None) -> Request:
    """What `cnnjax train` would be asked for by these overrides."""
    if stray := [word for word in arguments if "=" not in word and not word.startswith("~")]:
        raise CnnjaxError(f"'{stray[0]}' is not an override such as model=lenet5 or model.stride=2")
    extra = [f"hydra.searchpath=['file://{Path(config_dir).absolute()}']"] if config_dir else []
    with plain_errors(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        config = hydra.compose("config", prepare(arguments) + extra, return_hydra_config=True)
        return Request(chosen_in(plain(config), config.hydra))


def compose(arguments: list[str], config_dir: str | None = None) -> Config:
    """The config that `cnnjax train` would use with these overrides."""
    return validate(with_defaults([request_for(arguments, config_dir)], Path.cwd())[0].config)
