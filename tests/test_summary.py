"""The worked figures of the textbook, as literal values."""

import pytest

import cnnjax as cj
from cnnjax.architecture import build_network
from cnnjax.config import validate
from cnnjax.config.presets import compose


def last(shape, *layers):
    return cj.summarize(cj.Network(shape, layers)).layers[-1]


def parameters(shape, *layers):
    return cj.summarize(cj.Network(shape, layers)).parameters


@pytest.mark.parametrize(
    ("shape", "layers", "output"),
    [
        ((28, 28, 1), [cj.Conv(20, 5)], (24, 24, 20)),
        ((28, 28, 1), [cj.Conv(20, 5), cj.Pool("max", 2)], (12, 12, 20)),
        ((32, 32, 3), [cj.Conv(6, 5, 1, 0)], (28, 28, 6)),
        ((227, 227, 3), [cj.Conv(96, 11, 4)], (55, 55, 96)),
        ((13, 17, 2), [cj.Conv(4, 3, 1, 1)], (13, 17, 4)),
        ((13, 17, 2), [cj.Conv(4, (2, 4), (2, 3), "same")], (7, 6, 4)),
        ((55, 55, 96), [cj.Pool("max", 3, 2)], (27, 27, 96)),
    ],
)
def test_output_shapes(shape, layers, output):
    assert last(shape, *layers).output_shape == output


@pytest.mark.parametrize(
    ("shape", "layer", "count"),
    [
        ((28, 28, 1), cj.Conv(20, 5), 520),
        ((28, 28, 1), cj.Dense(30), 23_550),
        ((32, 32, 3), cj.Conv(16, 5), 1_216),
        ((227, 227, 3), cj.Conv(16, 5), 1_216),
        ((32, 32, 3), cj.Dense(1), 3_073),
        ((227, 227, 3), cj.Dense(1), 154_588),
        ((8, 8, 6), cj.Conv(1, 3, bias=False), 54),
        ((8, 8, 6), cj.Pool("l2"), 0),
        ((8, 8, 6), cj.BatchNorm(), 12),
        ((6, 6, 2), cj.Local(3, 3), 4 * 4 * (3 * 3 * 2 * 3 + 3)),
    ],
)
def test_parameter_counts(shape, layer, count):
    assert parameters(shape, layer) == count


def test_small_filters_see_as_far_with_fewer_weights():
    small, large = cj.Conv(8, 3, bias=False), cj.Conv(8, 7, bias=False)
    two = last((32, 32, 8), small, small)
    assert (two.output_shape, two.receptive_field, two.local_field) == ((28, 28, 8), (5, 5), (3, 3))
    assert last((32, 32, 8), small, small, small).receptive_field == (7, 7)
    assert parameters((32, 32, 8), small, small, small) == 27 * 8**2
    assert parameters((32, 32, 8), large) == 49 * 8**2


def summary_of(shape, **settings):
    return cj.summarize(build_network(validate(compose(settings)).model, shape, 10))


def test_lenet5():
    assert summary_of((32, 32, 1), model="lenet5", padding="valid").parameters == 61_706
    assert summary_of((28, 28, 1), model="lenet5").parameters == 61_706


def test_receptive_fields_of_alexnet_and_vgg16():
    pool = {layer.name: layer for layer in summary_of((227, 227, 3), model="alexnet").layers}[
        "pool3"
    ]
    assert (pool.receptive_field, pool.jump) == ((195, 195), (32, 32))
    vgg16 = []
    for convs in 2, 2, 3, 3, 3:
        vgg16 += [*[cj.Conv(4, 3, padding=1)] * convs, cj.Pool()]
    pool = last((224, 224, 3), *vgg16)
    assert (pool.receptive_field, pool.jump) == ((212, 212), (32, 32))


def test_cost_and_memory():
    conv = last((28, 28, 1), cj.Conv(20, 5))
    assert (conv.multiply_adds, conv.activation_bytes) == (288_000, 46_080)


def test_unseen_rows_and_columns():
    assert last((28, 29, 1), cj.Conv(1, 5, 2)).unseen == (1, 0)
    assert last((7, 7, 1), cj.Conv(1, 2, 3)).unseen == (3, 3)
    assert last((28, 28, 1), cj.Conv(1, 5, 2, "same")).unseen == (0, 0)
    assert "rows 1, columns 0" in str(cj.summarize(cj.Network((28, 29, 1), [cj.Conv(1, 5, 2)])))


def test_a_window_larger_than_its_input_is_an_error():
    with pytest.raises(cj.CnnjaxError, match="conv1: a 5×5 window does not fit its 4×4 input"):
        cj.Network((4, 4, 1), [cj.Conv(1, 5, 2)])
