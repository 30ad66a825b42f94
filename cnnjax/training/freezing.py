"""Which layers do not learn, and whether their output can be computed once for all epochs."""

import bisect
import math

from cnnjax.config import AugmentConfig, Config
from cnnjax.errors import CnnjaxError, check_choice
from cnnjax.layers import Dropout
from cnnjax.limits import memory_bytes
from cnnjax.network import Network, Params

FEATURES_SHARE = 1 / 3
"""Of the host's memory. With more features than that, the frozen layers run in every step."""


def freeze(network: Network, last: str) -> Network:
    """`last` is `train.freeze`."""
    if last == "none":
        return network
    check_choice("train.freeze", last, ("none", "body", *network.names))
    output = network.names.index(next(reversed(network.weight_shapes), network.names[0]))
    count = output if last == "body" else network.names.index(last) + 1
    while last == "body" and count and isinstance(network.nodes[count - 1].layer, Dropout):
        count -= 1
    if count > output:
        raise CnnjaxError(f"train.freeze={last} leaves nothing to train")
    return network.with_frozen(count)


def cut(network: Network, config: Config, images: int) -> tuple[Network | None, Network]:
    """The frozen body, if its features are worth keeping, and the network that follows it."""
    layers = bisect.bisect_right(network.boundaries, network.frozen) - 1
    shape = network.shapes[network.boundaries[layers]]
    fits = 4 * images * math.prod(shape) <= FEATURES_SHARE * memory_bytes()
    unchanging = config.augment == AugmentConfig(fill=config.augment.fill)
    return network.split(layers) if layers and fits and unchanging else (None, network)


def params_of(part: Network, params: Params) -> Params:
    return {name: params[name] for name in part.weight_shapes}
