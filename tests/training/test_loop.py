import dataclasses
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import cnnjax as cj
from cnnjax.config import AugmentConfig
from cnnjax.config.presets import compose
from cnnjax.execution import cost, runtime
from cnnjax.execution.forward import Forward, Scaling
from cnnjax.execution.scoring import Scorer, Scores
from cnnjax.network import initial_params
from cnnjax.platforms import CPU
from cnnjax.sweep.trials import Request, check
from cnnjax.training import programs
from cnnjax.training.learner import Learner
from cnnjax.training.loop import Group
from cnnjax.training.optimizers import Method
from tests.helpers import TINY, assert_close, bars, train

SGD = {"optimizer": "sgd", "lr": 0.05}
EVERYTHING = SGD | {
    "norm": True,
    "dropout": 0.2,
    "hidden": [8],
    "shift": 1,
    "flip": True,
    "cutout": 2,
}


def learner(platform=None, **settings):
    config = compose({"data": {"source": "arrays"}} | TINY | settings)
    (trial,) = check([Request(config, {})], Path.cwd(), bars())
    return Learner(trial.config, trial.network, trial.data, platform)


def run(*learners, devices=1, until=99):
    for _ in Group(learners, tuple(jax.devices()[:devices])).train(until, lambda count: None):
        pass
    return learners[0]


def test_it_learns_and_reports_what_the_model_scores():
    images, labels = bars(600)
    result = train(((images[:450], labels[:450]), (images[450:], labels[450:])), epochs=8, lr=0.02)
    assert result.test_accuracy > 0.75
    logits = cj.apply(result.model.network, result.model.params, result.model.inputs(images[450:]))
    assert result.test_accuracy == np.mean(np.array(logits).argmax(1) == labels[450:])


@pytest.mark.parametrize(
    ("settings", "optimizer"),
    [
        (
            {
                "optimizer": "sgd",
                "lr": 0.1,
                "momentum": 0,
                "loss": "quadratic",
                "gradients": "delta",
            },
            optax.sgd(0.1),
        ),
        ({"optimizer": "sgd", "lr": 0.1, "nesterov": True}, optax.sgd(0.1, 0.9, nesterov=True)),
        (
            {"optimizer": "adamw", "lr": 0.01, "weight_decay": 0.5, "label_smoothing": 0.2},
            optax.adamw(
                0.01, weight_decay=0.5, mask={n: {"w": True, "b": False} for n in ("conv1", "fc1")}
            ),
        ),
    ],
)
def test_whole_batch_training_equals_a_plain_optax_loop(settings, optimizer):
    own = learner(**settings, batch_size=10**6, schedule="constant", warmup=0, epochs=3)
    x = own.model().inputs(own.data.images[own.data.train])
    y = optax.smooth_labels(
        np.eye(3)[own.data.labels[own.data.train]], settings.get("label_smoothing", 0)
    )

    @jax.jit
    @jax.value_and_grad
    def loss(params):
        z = cj.apply(own.network, params, x)
        if "loss" in settings:
            return optax.l2_loss(jax.nn.sigmoid(z), y).sum(1).mean()
        return optax.softmax_cross_entropy(z, y).mean()

    params, state = own.state.params, optimizer.init(own.state.params)
    for _ in range(3):
        value, grads = loss(params)
        updates, state = jax.jit(optimizer.update)(grads, state, params)
        params = optax.apply_updates(params, updates)
    assert_close(run(own).state.params, jax.device_get(params), 1e-4)
    assert own.progress.history[-1]["train_loss"] == pytest.approx(float(value), rel=1e-4)


@pytest.fixture(scope="module")
def reference():
    return run(learner(**EVERYTHING)).state.params


@pytest.mark.parametrize(
    "change",
    [{"gradients": "delta"}, {"lowering": "lax"}, {"lowering": "gpu"}, {"resident_mb": 0}],
    ids=str,
)
def test_the_way_of_computing_changes_nothing(reference, change):
    assert_close(run(learner(**EVERYTHING | change)).state.params, reference, 1e-4)


@pytest.mark.parametrize("gradients", ["autodiff", "delta"])
def test_two_devices_give_the_result_of_one(reference, gradients):
    assert_close(
        run(learner(**EVERYTHING, gradients=gradients), devices=2).state.params, reference, 1e-4
    )


def test_fused_trials_equal_lone_ones_and_survive_a_diverging_neighbour(reference):
    group = [learner(**EVERYTHING | change) for change in ({}, {"lr": 1e12}, {"seed": 1})]
    group.append(learner(**SGD, stride=2, pool="l2", epochs=3))
    assert group[0].recipe == group[1].recipe == group[2].recipe
    run(*group)
    assert_close(group[0].state.params, reference, 1e-4)
    assert group[1].progress.diverged
    assert not np.allclose(group[2].state.params["fc2"]["w"], reference["fc2"]["w"], atol=1e-2)
    assert [own.epochs for own in group] == [2, 0, 2, 3]
    assert_close(
        group[3].state.params, run(learner(**SGD, stride=2, pool="l2", epochs=3)).state.params
    )


def test_a_resumed_trial_is_identical(reference):
    resumed = learner(**EVERYTHING)
    resumed.restore(run(learner(**EVERYTHING), until=1).snapshot(), Path("memory"))
    assert resumed.epochs == 1
    assert_close(run(resumed).state.params, reference, 0)


def test_chunks_and_an_odd_batch_on_two_devices_change_nothing(monkeypatch):
    settings = SGD | {"batch_size": 37, "dropout": 0.1}
    whole = run(learner(**settings, lowering="lax"))
    monkeypatch.setattr(cost, "CACHE_BYTES", 8000)
    chunked = learner(dataclasses.replace(CPU, multiply_adds_per_call=200_000), **settings)
    assert chunked.recipe.chunking(19)[0] > 1
    assert_close(run(chunked, devices=2).state.params, whole.state.params, 1e-4)


def test_delta_training_really_uses_the_rules():
    @dataclasses.dataclass(frozen=True)
    class Blocked(cj.Activation):
        type_name = "blocked"

        def backward(self, weights, x, y, delta, mode):
            return {}, 0 * delta

    stack = [{"type": "conv", "filters": 2}, {"type": "blocked"}, {"type": "dense"}]
    for gradients, learns in ("autodiff", True), ("delta", False):
        own = learner(model={"stack": stack}, gradients=gradients)
        before = own.state.params["conv1"]["w"]
        assert (run(own).state.params["conv1"]["w"] != before).any() == learns


def test_every_example_is_trained_once_an_epoch_in_a_new_order():
    own = learner(batch_size=50)
    first = own.batches(devices=1)
    assert sorted(first["index"][first["weight"] > 0]) == sorted(own.data.train)
    own.progress.history.append({})
    assert (own.batches(devices=1)["index"] != first["index"]).any()


def finish_epochs(own, accuracies, step=1.0):
    for accuracy in accuracies:
        assert own.progress.stopped is None
        params = jax.tree.map(lambda w: w + step, own.state.params)
        labels = own.data.labels[own.data.val]
        answers = np.eye(3)[(labels + (np.arange(len(labels)) >= accuracy * len(labels))) % 3]
        own.finish_epoch(own.state._replace(params=params), 1.0, Scores(answers, np.ones(1)), 1.0)


def test_validation_chooses_the_epoch_and_stops_early():
    own = learner(epochs=9, patience=2)
    finish_epochs(own, [0.5, 0.7, 0.6, 0.65])
    assert "did not improve for 2 epochs" in own.progress.stopped
    assert own.model().params["fc1"]["b"].tolist() == [2, 2, 2]


def test_the_textbook_stop():
    own = learner(epochs=9, min_weight_change=0.01)
    finish_epochs(own, [0.5, 0.6], step=0.02)
    finish_epochs(own, [0.7], step=0.005)
    assert "no weight changed by more than 0.01" in own.progress.stopped


@pytest.mark.parametrize(("schedule", "warmup", "last"), [("cosine", 0.1, 2), ("one_cycle", 0, 4)])
def test_a_warm_up_is_not_taken_for_the_textbook_stop(schedule, warmup, last, caplog):
    settings = {"batch_size": 999, "epochs": 10, "schedule": schedule, "warmup": warmup}
    assert len(train(**settings, min_weight_change=0.0002).history) > 5
    with caplog.at_level("INFO"):
        stopped = train(**settings, min_weight_change=9)
    assert len(stopped.history) == last
    assert "stopped early: no weight changed by more than 9" in caplog.text


def test_test_labels_decide_nothing():
    images, labels = bars()
    runs = [
        train(((images[:180], labels[:180]), (images[180:], y)))
        for y in (labels[180:], labels[:179:-1])
    ]
    assert_close(runs[0].model.params, runs[1].model.params, 0)
    assert runs[0].test_accuracy != runs[1].test_accuracy


@pytest.mark.parametrize(
    ("schedule", "warmup", "rates"),
    [
        ("constant", 0, [1, 1, 1]),
        ("cosine", 0, [1, 0.8536, 0]),
        ("linear", 0.5, [0, 0.5, 0]),
        ("one_cycle", 0.25, [0.04, 1, 0]),
    ],
)
def test_schedules(schedule, warmup, rates):
    method = Method("sgd", schedule, False, False, False, warmup > 0)
    got = [float(method.rate(at, warmup)) for at in (0.0, 0.25, 1.0)]
    assert got == pytest.approx(rates, abs=1e-4)


def test_trials_that_differ_only_in_rates_share_a_recipe_and_keep_their_own_rates():
    common = {"lr": 0.01, "weight_decay": 0.1, "dropout": 0.1, "warmup": 0.1, "rotate": 9}
    changes = [{}, {"dropout": 0.4}, {"warmup": 0.3}, {"rotate": 0, "zoom": 0.2}, {"lr": 0.02}]
    together = [learner(**common | change) for change in changes]
    assert len({own.recipe for own in together}) == 1
    run(*together)
    assert len({own.progress.history[-1]["train_loss"] for own in together}) == len(changes)
    fixed = learner(**common | changes[1])
    forward = dataclasses.replace(fixed.recipe.forward, network=fixed.network)
    fixed.recipe = dataclasses.replace(fixed.recipe, forward=forward)
    fixed.hyper = fixed.hyper._replace(layers={})
    run(fixed)
    assert_close(together[1].state.params, fixed.state.params, 1e-4)


def test_muon_in_bf16_learns_and_leaves_whitening_filters_frozen():
    first = {"model.layers.conv1.init": "whiten", "model.layers.conv1.frozen": True}
    own = learner(optimizer="muon", precision="bf16", hidden=[32], channels=[18], epochs=6, **first)
    filters = own.state.params["conv1"]["w"]
    front = cj.Network(own.data.shape, [cj.Conv(18, 3, bias=False)])
    z = cj.apply(front, {"conv1": {"w": filters}}, own.model().inputs(own.data.sample))
    assert_close(np.cov(np.reshape(z, (-1, 18))[:, ::2].T), np.eye(9), 0.02)
    run(own)
    assert (own.state.params["conv1"]["w"] == filters).all()
    assert own.state.params["fc1"]["w"].dtype == np.float32
    assert own.progress.history[-1]["train_loss"] < 0.5 * own.progress.history[0]["train_loss"]


@pytest.mark.parametrize(("platform", "lowering"), [("tpu", "lax"), ("cuda", "gpu")])
def test_the_training_step_lowers_for_accelerators(platform, lowering):
    own = learner(**EVERYTHING, lowering=lowering, precision="bf16")
    program = programs.training_program((own.recipe,), (), False)
    arguments = (own.state,), (own.hyper,), (own.batches(1),), own.data.images, None
    exported = jax.export.export(program, platforms=[platform])(*arguments)
    assert exported.platforms == (platform,)
    assert "stablehlo.while" in exported.mlir_module()


def test_unknown_compiler_options_are_dropped():
    known = {"xla_backend_optimization_level": 1}
    assert runtime.accepted(known | {"xla_no_such_option": True}) == known


@pytest.mark.slow
def test_two_conv_passes_99_percent_on_mnist(mnist_folder):
    assert cj.train("idx", path=mnist_folder, model="two_conv", enabled=False).test_accuracy > 0.99


@dataclasses.dataclass(frozen=True)
class Watcher(cj.Layer):
    type_name = "watcher"
    untrained = ("seen",)

    def initial_weights(self, normal, shape):
        return {"seen": np.zeros(1)}

    def forward(self, weights, x, mode):
        return x

    def statistics(self, weights, x, mode):
        return {"seen": weights["seen"] + x.std()}


@pytest.mark.parametrize("devices", [1, 2])
def test_a_custom_layers_statistics_see_the_whole_batch(monkeypatch, devices):
    stack = [{"type": "conv", "filters": 4}, {"type": "watcher"}, {"type": "dense"}]
    want = run(learner(model={"stack": stack}, **SGD, lowering="lax")).state.params["watcher1"]
    monkeypatch.setattr(cost, "CACHE_BYTES", 8000)
    got = run(learner(model={"stack": stack}, **SGD), devices=devices).state.params["watcher1"]
    assert want["seen"] > 1
    assert_close(got, want, 1e-4)


def test_the_new_layers_train_alike_by_either_gradient():
    design = {"channels": [4, 4], "pool": ["blur", "conv"], "padding": "same", "dilation": 2}
    settings = SGD | design | {"residual": True, "head": "avg", "norm": True, "dropout": 0.1}
    by_rule, by_jax = (run(learner(**settings, gradients=how)) for how in ("delta", "autodiff"))
    assert_close(by_rule.state.params, by_jax.state.params, 1e-4)
    by_rule.model().save("a.safetensors")
    assert cj.load("a.safetensors").network == by_rule.network


def test_each_step_is_the_same_to_rounding_on_any_number_of_devices():
    one_step = {"model": "two_conv", "channels": [4, 4], "batch_size": 999, "epochs": 1} | SGD
    alone, spread = (run(learner(**one_step), devices=count).state.params for count in (1, 2))
    assert_close(spread, alone, 1e-6)


@pytest.mark.parametrize(
    "design",
    [
        {},
        {"window": 2, "pool_window": [2, 3], "activation": "gelu"},
        {"channels": [9, 9], "padding": "same"},
    ],
)
def test_short_trials_that_differ_in_the_kind_of_pool_share_a_program(design):
    kinds = "max", "avg", "sum", "l2"
    shared = [learner(**SGD | design | {"lr": 0.01}, pool=kind) for kind in kinds]
    assert len({own.recipe for own in shared}) == 1
    for kind, own in zip(kinds, shared, strict=True):
        defined = run(learner(**SGD | design | {"lr": 0.01}, pool=kind, lowering="lax"))
        assert_close(run(own).state.params, defined.state.params, 1e-4)
        assert own.progress.history[-1]["val_loss"] == pytest.approx(
            defined.progress.history[-1]["val_loss"], abs=1e-4
        )


@pytest.mark.parametrize("last", [cj.Conv(512, 3, 1, 1), cj.Dense(40_000)], ids=["conv", "dense"])
def test_a_network_evaluated_in_two_stages_gives_the_definitions_logits(last):
    front = [cj.Conv(384, 3, 1, 1) if isinstance(last, cj.Conv) else cj.Dense(48), cj.Activation()]
    net, rng = cj.Network((8, 8, 1), [*front, last, cj.Dense(3)]), np.random.default_rng(0)
    params = jax.tree.map(np.float32, initial_params(net, rng.standard_normal))
    images = rng.integers(0, 256, (40, 8, 8, 1), np.uint8)
    forward = Forward(net, "cpu", augment=AugmentConfig(test_flip=True))
    assert len(forward.stages) == 2
    scaling = Scaling(np.zeros(1, "f4"), np.full(1, 255, "f4"))
    scorer = Scorer([forward], [scaling], tuple(jax.devices()[:2]), len(images))
    got = np.concatenate([z for (z,) in scorer.outputs([params], images, np.arange(40))])[:40]
    want = sum(cj.apply(net, params, x / 255) for x in (images, images[:, :, ::-1])) / 2
    assert_close(got, want, 1e-4)


def test_a_short_run_on_one_device_may_end_each_epoch_with_a_shorter_call():
    own = learner(dataclasses.replace(CPU, multiply_adds_per_call=1), batch_size=18)
    assert own.steps % Group([own], tuple(jax.devices()[:1])).block
    assert_close(run(own).state.params, run(learner(batch_size=18)).state.params, 1e-4)


def test_the_running_loss_is_of_the_calls_that_have_ended(monkeypatch):
    monkeypatch.setattr(Group, "_steps_per_call", lambda group: 2)
    own, seen = learner(lr=0), []
    group = Group([own], tuple(jax.devices()[:1]))
    next(group.train(1, lambda count: seen.append(group.running_losses())))
    assert seen[0] == {}
    assert seen[-1][own] == pytest.approx(own.progress.history[0]["train_loss"], rel=0.1)


@pytest.mark.parametrize("name", ["sgd", "adam", "adamw"])
@pytest.mark.parametrize("schedule", ["constant", "cosine", "linear", "one_cycle"])
def test_every_update_is_the_same_as_one_kernel(name, schedule):
    """In a loop of unknown length, where JAX leaves in the arguments that go unused."""
    bare = {"momentum": 0, "weight_decay": 0, "warmup": 0} if schedule == "constant" else {}
    own = learner(model="mlp", hidden=[], optimizer=name, schedule=schedule, **bare)

    def after(update):
        def run(state, hyper, steps):
            step = lambda _, s: update(s, jax.tree.map(jax.numpy.cos, s.params), hyper)  # noqa: E731
            return jax.lax.fori_loop(0, steps, step, state)

        options = runtime.compiler_options(brief=True)
        return jax.jit(run, compiler_options=options)(own.state, own.hyper, 3)

    assert_close(after(own.recipe._update_as_one_kernel), after(own.recipe._update))
