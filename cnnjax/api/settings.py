"""From a function's arguments to the config that the shell would have composed."""

import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cnnjax.architecture import build_network
from cnnjax.config import Config, validate
from cnnjax.config.presets import choices, compose
from cnnjax.data import Loader, load_collection, survey
from cnnjax.data.finding import typical_shape
from cnnjax.data.standard import declared_shape
from cnnjax.errors import CnnjaxError
from cnnjax.files import absolute
from cnnjax.network import Network
from cnnjax.sweep.defaults import FILES, with_defaults
from cnnjax.sweep.requests import Request


def chosen(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Through JSON, tuples and NumPy's numbers become what the shell would have given."""
    plain = choices({key: _plain(value) for key, value in settings.items()})
    return json.loads(json.dumps(plain, default=_as_list))


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise CnnjaxError(
            f"a setting cannot be a {type(value).__name__}; save it, and give its path"
        )
    return value.tolist()


def config_tree(settings: Mapping[str, Any]) -> dict[str, Any]:
    return compose(chosen(settings))


def _plain(value: Any) -> Any:
    if isinstance(value, Network):
        return {"input": list(value.input_shape), "stack": value.describe()["layers"]}
    if run_id := getattr(value, "run_id", None):  # a tracked Run, as weights
        return run_id
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def data_setting(data: Any) -> tuple[Any, Any]:
    """The `data` setting, and the arrays if that is what was given."""
    return (data, None) if isinstance(data, str | os.PathLike) else ({"source": "arrays"}, data)


def loader(source: Any, arrays: Any, settings: Mapping[str, Any]) -> Loader:
    config = validate(config_tree({"data": source, **settings})).data
    return functools.partial(load_collection, config, arrays=arrays)


def declared_network(config: Config) -> Network:
    """It decodes no image, but looks at a folder or a table for what the settings leave open."""
    data = config.data
    listed = data.source in FILES and data.path and absolute(data.path).exists()
    if listed and not (config.image_shape and data.classes):
        found = survey(data)
        shape = config.image_shape or typical_shape([found.size], found.colour)
        return build_network(config.model, shape, data.classes or found.classes)
    return build_network(config.model, *declared_shape(config))


def design(model: Any = None, **settings: Any) -> Network:
    """The network of a preset or a YAML file, as `cnnjax summary` builds it. It reads no data."""
    own = chosen(settings if model is None else {"model": model, **settings})
    return declared_network(validate(with_defaults([Request(own)], Path.cwd())[0].config))
