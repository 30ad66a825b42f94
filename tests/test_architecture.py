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


@pytest.mark.parametrize(("model", "count"), [("resnet18", 11_689_512), ("resnet50", 25_557_032)])
def test_resnets_have_their_published_size(model, count):
    summary = cj.summarize(cj.design(model, classes=1000))
    assert summary.parameters == count
    last = next(layer for layer in summary.layers[::-1] if layer.type == "residual")
    assert (last.receptive_field[0], last.jump[0]) == (
        {"resnet18": 435, "resnet50": 427}[model],
        32,
    )


@pytest.mark.parametrize(
    "geometry", [{}, {"pool_window": 3, "pool_stride": 2, "pool_padding": "same"}]
)
def test_every_pool_gives_the_size_of_max_and_renumbers_nothing(geometry):
    by_max = network((29, 30, 1), model="vgg_small", **geometry)
    for pool in "blur", "conv":
        net = network((29, 30, 1), model="vgg_small", pool=pool, dilation=2, window=5, **geometry)
        shapes = dict(zip(net.names, net.shapes[1:], strict=True))
        assert [shapes[name] for name in by_max.names] == list(by_max.shapes[1:])
    layers = {name: layer for name, layer, _ in net}
    assert (layers["pool2"].dilation, layers["conv4"].dilation) == ((1, 1), (2, 2))
    assert (layers["pool2"].stride, layers["pool2_act"]) == ((2, 2), cj.Activation())


def test_a_residual_stage_gets_the_projection_that_its_body_needs():
    settings = {"model": "vgg_small", "channels": [1, 8], "residual": True, "head": "max"}
    net = network(
        **settings, **{"model.layers.conv3.stride": 2, "model.layers.conv4.stride": [1, 3]}
    )
    assert " ".join(net.names) == (
        "conv1 act1 conv2 residual1 act2 pool1 conv3 act3 conv4 skip2 residual2 act4 pool2 "
        "global_pool1 fc1 act5 fc2"
    )
    assert net.layers[3].shortcut == (cj.Conv(8, 1, (2, 6)),)
    assert cj.Network.from_description(net.describe()) == net == cj.design(net, window=3)
    assert not cj.check_gradients(network((8, 8, 1), **settings, pool="blur", norm=True)).failed


def test_listed_layers_take_a_head_and_a_resnet_can_lose_its_skips():
    assert network(model="lenet5", head="avg").names[-4:-2] == ("global_pool1", "fc1")
    plain = network(model="resnet18", residual=False, head="flatten")
    assert {name.rstrip("0123456789") for name in plain.names} == {
        "conv",
        "norm",
        "act",
        "pool",
        "fc",
    }


def test_a_model_file_reads_the_same_in_any_letter_case_and_with_quotes():
    Path("clean.yaml").write_text(
        "pool: blur\nstack:\n- {type: conv, filters: 8, window: [3, 5], padding: same}\n"
        "- {type: residual, body: [{type: activation, kind: relu}, {type: norm, scale: false}]}\n"
        "- {type: pool}\n- {type: dropout, rate: 0.2}\n- {type: dense, name: Head}\n"
    )
    Path("typed.yaml").write_text(
        "Pool: Blur\nStack:\n- {Type: CONV, filters: '8', Window: ['3', 5.0], padding: ' Same'}\n"
        "- {type: Residual, body: [{type: activation, kind: ReLU}, {type: Norm, scale: 'False'}]}\n"
        "- {type: POOL}\n- {type: dropout, rate: '0.2'}\n- {type: Dense, name: Head}\n"
    )
    assert network(model="typed.yaml") == network(model="clean.yaml")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "two_conv", "model.layers.conv2.init": "whiten"}, "conv2: init=whiten is only"),
        ({"window": 2000, "padding": "same"}, "conv1: a window.* limited to 256"),
        ({"padding": 2000, "pool_window": 1000}, "limited to 256"),
        ({"dilation": 10**9, "padding": "same"}, "limited to 256"),
        ({"convs": 500, "window": 3, "padding": "same"}, "limited to 600 layers"),
        ({"convs": 10**12, "residual": True}, "limited to 600 layers"),
        ({"residual": True}, "residual1: its body gives 24×24×20 and its shortcut 28×28×20"),
        ({"model": "lenet5", "residual": True}, "no stage to skip"),
        ({"model.layers.conv1.groups": 2}, "2 groups must divide both the 1 channels"),
        ({"model": {"stack": [{"type": "residual"}]}}, "needs 'body'"),
        ({"model": {"stack": [{"type": "residual", "body": ["conv"]}]}}, "a layer is written"),
    ],
)
def test_impossible_and_oversized_designs_are_refused(settings, message):
    with pytest.raises(cj.CnnjaxError, match=message):
        network(**settings)
