"""Arguments that several commands share."""

import argparse
from typing import Any

from cnnjax.cli import COMMANDS
from cnnjax.errors import CnnjaxError

STORE_KEYS = {"tracking.uri": "uri", "tracking.experiment": "experiment"}
STORE_HELP = "tracking.uri=URI and tracking.experiment=NAME choose where to look, as for train."


def parser_for(command: str, epilog: str | None = None) -> argparse.ArgumentParser:
    description = COMMANDS[command][2]
    return argparse.ArgumentParser(f"cnnjax {command}", description=description, epilog=epilog)


def take_store(arguments: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The `uri` and `experiment` that the arguments name, and the other arguments."""
    store: dict[str, Any] = dict.fromkeys(STORE_KEYS.values())
    rest = []
    for argument in arguments:
        key, _, value = argument.partition("=")
        if key in STORE_KEYS:
            store[STORE_KEYS[key]] = value.strip("'\"")
        else:
            rest.append(argument)
    return store, rest


def parse_with_store(
    parser: argparse.ArgumentParser, arguments: list[str]
) -> tuple[argparse.Namespace, dict[str, Any]]:
    """For a command that opens a model, and so may need a user's layers."""
    what = "a module that defines a layer of your own"
    parser.add_argument("--import", dest="imports", action="append", metavar="MODULE", help=what)
    store, rest = take_store(arguments)
    options = parser.parse_intermixed_args(rest)

    from cnnjax.custom_layers import import_layers
    from cnnjax.execution import runtime

    runtime.prepare()  # a user's module may start JAX
    import_layers(options.imports or ())
    return options, store


def data_arguments(overrides: list[str]) -> dict[str, Any]:
    """Overrides of `data`, as the Python functions take them."""
    if not overrides:
        return {}

    from cnnjax.cli.overrides import request_for
    from cnnjax.config import validate

    given = dict(override.lstrip("+").partition("=")[::2] for override in overrides)
    if others := [key for key in given if key.partition(".")[0] != "data"]:
        raise CnnjaxError(f"'{others[0]}' is not an override such as data=folder data.path=DIR")
    data = validate(request_for(overrides).config).data.model_dump()
    return {k: given[k] if k == "data" else data[k.split(".")[1]] for k in given}
