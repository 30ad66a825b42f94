"""`summary` and `gradcheck`: the commands that look at a network without reading data."""

import argparse
import json

from cnnjax.api.settings import declared_network
from cnnjax.cli.overrides import compose
from cnnjax.cli.parsing import parser_for
from cnnjax.config import Config
from cnnjax.errors import CnnjaxError
from cnnjax.network import Network
from cnnjax.summary import summarize


def _network(
    parser: argparse.ArgumentParser, arguments: list[str]
) -> tuple[argparse.Namespace, Config, Network]:
    parser.add_argument("overrides", nargs="*", help="as for train, such as model.stride=2")
    parser.add_argument("--config-dir", "-cd", help="a folder of your own configs, as for train")
    options = parser.parse_intermixed_args(arguments)
    config = compose(options.overrides, options.config_dir)
    return options, config, declared_network(config)


def summary(arguments: list[str]) -> None:
    parser = parser_for("summary")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    options, _, network = _network(parser, arguments)
    result = summarize(network)
    print(json.dumps(result.as_dict()) if options.json else result)


def gradcheck(arguments: list[str]) -> None:
    from cnnjax.gradcheck import check_gradients

    _, config, network = _network(parser_for("gradcheck"), arguments)
    check = check_gradients(network, config.train.loss, config.train.lowering, config.seed)
    print(check)
    if check.failed:
        raise CnnjaxError(f"these delta rules disagree with jax.grad: {', '.join(check.failed)}")
