"""A training step in cnnjax's own loop, and in JAX as one would first write it."""

import json
import sys
from typing import Any

import jax
import numpy as np
import optax

import cnnjax as cj
from cnnjax.config import DataConfig, validate
from cnnjax.config.presets import compose
from cnnjax.data import Dataset, load_collection
from cnnjax.execution import runtime
from cnnjax.sweep.placement import plan_jobs
from cnnjax.sweep.requests import Request
from cnnjax.sweep.trials import Trial
from cnnjax.training.learner import Learner
from cnnjax.training.loop import Group
from experiments.benchmark.timing import Work, seconds_per_call


def random_data(work: Work) -> Dataset:
    count, rng = work["steps"] * work["batch"], np.random.default_rng(0)
    images = rng.integers(0, 256, (count, *work["networks"][0]["input_shape"]), np.uint8)
    rows = np.arange(count, dtype=np.int32)
    collection = load_collection(DataConfig(source="arrays"), None, (images, rows % 10))
    return Dataset(collection, rows, rows, rows, {}, inherited=rows[:0])


def cnnjax_steps(work: Work) -> float:
    """On the devices that `cnnjax train` would choose."""
    runtime.prepare()
    settings = {
        "optimizer": work.get("optimizer", "sgd"),
        "lr": work["lr"],
        "batch_size": work["batch"],
    }
    settings["epochs"] = 10_000  # a step of a long run
    config, data = validate(compose(settings | work.get("settings", {}))), random_data(work)
    networks = map(cj.Network.from_description, work["networks"])
    (job,) = plan_jobs([Trial(Request({}), config, data, network) for network in networks])
    learners = [Learner(config, trial.network, data) for trial in job.trials]
    group = Group(learners, tuple(jax.devices()[: job.replicas]))
    return seconds_per_call(lambda: group.run_steps(lambda count: None)) / work["steps"]


def plain_steps(work: Work) -> float:
    """`lax` operations under jax.grad: a scan on a GPU, and on a CPU the faster call per step."""
    data, adam = random_data(work), work.get("optimizer") == "adam"
    optimizer = optax.adam(work["lr"]) if adam else optax.sgd(work["lr"], 0.9)
    networks = [cj.Network.from_description(network) for network in work["networks"]]
    arrays = jax.device_put((data.images / np.float32(255), data.labels))
    batches = jax.device_put(data.train.reshape(work["steps"], -1))

    def step(state: Any, index: Any, images: Any, labels: Any) -> Any:
        def loss(params: Any) -> Any:
            return sum(
                optax.softmax_cross_entropy_with_integer_labels(
                    cj.apply(net, own, images[index], train=True, key=jax.random.key(0)),
                    labels[index],
                ).mean()
                for net, own in zip(networks, params, strict=True)
            )

        updates, moments = optimizer.update(jax.grad(loss)(state[0]), state[1])
        return optax.apply_updates(state[0], updates), moments

    def scan(state: Any, batches: Any, *arrays: Any) -> Any:
        return jax.lax.scan(
            lambda state, index: (step(state, index, *arrays), None), state, batches
        )[0]

    on_cpu = jax.default_backend() == "cpu"
    program = jax.jit(step if on_cpu else scan, donate_argnums=0)
    calls = list(batches) if on_cpu else [batches]
    params = [cj.init(network, jax.random.key(0)) for network in networks]
    state = params, optimizer.init(params)

    def epoch() -> None:
        nonlocal state
        for call in calls:
            state = program(state, call, *arrays)
        jax.block_until_ready(state)

    return seconds_per_call(epoch) / work["steps"]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](json.load(sys.stdin))))
