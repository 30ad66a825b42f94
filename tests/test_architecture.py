from pathlib import Path

import pytest

import cnnjax as cj
from cnnjax.architecture import build_network
from cnnjax.config import validate
from cnnjax.config.presets import compose


def network(shape=(28, 28, 1), **settings):
    return build_network(validate(compose(settings)).model, shape, 10)


def test_the_pattern():
    net = network(channels=[4, 8], convs=2, hidden=[16], window=3)
    assert " ".join(net.names) == (
        "conv1 act1 conv2 act2 pool1 conv3 act3 conv4 act4 pool2 fc1 act5 fc2"
    )
    assert network(channels=[], hidden=[]).names == ("fc1",)
    assert network(convs=0, hidden=[]).names == ("pool1", "fc1")


@pytest.mark.parametrize(
    ("model", "shape", "count"),
    [
        ("one_conv", (28, 28, 1), 289_630),
        ("two_conv", (28, 28, 1), 85_670),
        ("vgg_small", (32, 32, 3), 1_116_970),
        ("mlp", (28, 28, 1), 648_010),
    ],
)
def test_presets(model, shape, count):
    assert cj.summarize(network(shape, model=model)).parameters == count


def test_a_dropped_pool_leaves_the_other_names_alone():
    by_list = network(model="two_conv", pool=["none", "avg"])
    by_name = network(model="two_conv", pool="avg", **{"model.layers.pool1.kind": "none"})
    assert by_list == by_name
    assert [name for name in by_name.names if "pool" in name] == ["pool2"]


def test_one_layer_overrides_every_layer_overrides_the_list():
    net = network(model="lenet5", window=3, **{"model.layers.conv2.window": [2, 4]})
    assert [layer.window for layer in net.layers if isinstance(layer, cj.Conv)] == [
        (3, 3),
        (2, 4),
        (3, 3),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_file(encoding):
    text = "# réseau\r\nstack:\r\n- {type: local, filters: 2}\r\n"
    text += "- {type: norm, epsilon: 1e-5}\r\n- {type: dense, name: head}\r\n"
    Path("mine.yaml").write_bytes(text.encode(encoding))
    assert network(model="mine.yaml").names == ("local1", "norm1", "head")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.layers.conv3.stride": 2}, "unknown layer 'conv3'; did you mean 'conv1'"),
        (
            {"model.layers.conv1.strde": 2},
            "conv1: unknown conv field 'strde'; did you mean 'stride'",
        ),
        ({"pool": "mox"}, "unknown pool 'mox'; did you mean 'max'"),
        ({"stride": 0}, "conv1: stride must be a whole number of at least 1, not 0"),
        ({"model": "mlp", "pool": "mox"}, "unknown pool 'mox'"),
        ({"model": "mlp", "stride": 0}, "stride must be a whole number of at least 1, not 0"),
        ({"stride": 1.5}, "not 1.5"),
        ({"window": [1, 2, 3]}, "one number or"),
        ({"padding": "full"}, "unknown padding 'full'"),
        ({"activation": "none"}, "unknown activation 'none'"),
        ({"epoch": 3}, "unknown key 'epoch'; did you mean 'train.epochs'"),
        ({"epochs": 0}, "train.epochs=0: input should be greater than or equal to 1"),
        ({"gradients": "detla"}, "did you mean 'delta'"),
        ({"lr": float("nan")}, "finite"),
        ({"model": "lenet"}, "did you mean 'lenet5'"),
        ({"model": "lenet5", "channels": [1]}, "1 values for 3 layers"),
        ({"model": {"stack": [{"type": "conv"}]}}, "conv1: a conv layer needs 'filters'"),
        ({"model": {"stack": [{"type": "dense", "units": 3}, {"type": "pool"}]}}, "needs an image"),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    with pytest.raises(cj.CnnjaxError, match=message):
        network(**settings)
