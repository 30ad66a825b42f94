"""Arguments that several commands share."""

import argparse
from dataclasses import dataclass

from cnnjax.cli import COMMANDS

STORE_KEYS = ("tracking.uri", "tracking.experiment")
STORE_HELP = "tracking.uri=URI and tracking.experiment=NAME choose where to look, as for train."


def parser_for(command: str, epilog: str | None = None) -> argparse.ArgumentParser:
    description = COMMANDS[command][2]
    return argparse.ArgumentParser(f"cnnjax {command}", description=description, epilog=epilog)


def add_import_option(parser: argparse.ArgumentParser) -> None:
    what = "a module that defines a layer of your own"
    parser.add_argument(
        "--import", dest="imports", action="append", default=[], metavar="MODULE", help=what
    )


@dataclass(frozen=True)
class StoreArguments:
    uri: str | None
    experiment: str | None
    rest: list[str]

    @classmethod
    def take(cls, arguments: list[str]) -> "StoreArguments":
        pairs = [argument.partition("=")[::2] for argument in arguments]
        values = {key: value.strip("'\"") for key, value in pairs if key in STORE_KEYS}
        rest = [a for a, (key, _) in zip(arguments, pairs, strict=True) if key not in STORE_KEYS]
        return cls(values.get("tracking.uri"), values.get("tracking.experiment"), rest)
