"""A trained model as one ONNX file, from uint8 `images` to `probabilities`."""

import functools
import json
from dataclasses import asdict
from pathlib import Path

import jax
import numpy as np
import onnx
from jax import Array
from onnx import TensorProto, helper

from cnnjax.errors import CnnjaxError
from cnnjax.execution.augment import views
from cnnjax.execution.forward import Forward
from cnnjax.files import write_atomically
from cnnjax.inference.model import Model
from cnnjax.inference.onnx_export.builder import Builder, Unsupported, Value, check_size
from cnnjax.inference.onnx_export.translation import translate, translate_layer
from cnnjax.losses import LOSSES

OPSET = 18


def save_onnx(model: Model, path: Path) -> None:
    content = to_onnx(model).SerializeToString()
    onnx.checker.check_model(content, full_check=True)
    write_atomically(path, content)


def to_onnx(model: Model) -> onnx.ModelProto:
    check_size(sum(array.nbytes for array in jax.tree.leaves(model.params)))
    builder, shape = Builder("images"), model.network.input_shape
    seen, copies = _views(builder, model)
    scale = functools.partial(Forward(model.network, "lax").inputs, scaling=model.scaling)
    values = [translate(builder, scale, seen)]
    for node in model.network.nodes:
        builder.scope, weights = node.name, model.params.get(node.name, {})
        try:
            inputs = [values[index] for index in node.inputs]
            values.append(translate_layer(builder, node.layer, weights, inputs))
        except Unsupported as error:
            raise CnnjaxError(
                f"cannot export {node.name} ({type(node.layer).__name__}) to ONNX: it uses "
                f"{error}. Export a folder instead, which runs any layer"
            ) from None

    def scores(z: Array) -> Array:
        z = z.reshape(-1, copies, z.shape[-1]).mean(1) if copies > 1 else z
        return LOSSES[model.loss].log_scores(z)

    builder.scope = "output"
    logits = builder.tensor(translate(builder, scores, values[-1]))
    builder.nodes.append(helper.make_node("Softmax", [logits], ["probabilities"], "softmax"))
    graph = helper.make_graph(
        builder.nodes,
        "cnnjax",
        [helper.make_tensor_value_info("images", TensorProto.UINT8, ["N", *shape])],
        [
            helper.make_tensor_value_info(
                "probabilities", TensorProto.FLOAT, ["N", len(model.classes)]
            )
        ],
        builder.constants,
    )
    # The oldest file version that holds these operators, so that older runtimes open it.
    opsets = [helper.make_opsetid("", OPSET)]
    result = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="cnnjax")
    metadata = {"classes": model.classes, "preparation": asdict(model.preparation)}
    helper.set_model_props(result, {key: json.dumps(value) for key, value in metadata.items()})
    return result


def _views(builder: Builder, model: Model) -> tuple[Value, int]:
    """Each image's test views, one after the other along the batch, and how many it has."""
    height, width, channels = shape = model.network.input_shape
    images = Value("images", (builder.batch, *shape), np.dtype("u1"))
    # A view only moves pixels, so that of an image of pixel numbers says where each comes from.
    numbers = np.arange(1, height * width + 1, dtype="i4").reshape(1, height, width, 1)
    sources = np.stack(views(model.augment, jax.device_put(numbers))).ravel()
    copies = sources.size // numbers.size
    if copies == 1:
        return images, 1
    pixels = builder.reshape("images", (builder.batch, height * width, channels))
    with_black = builder.node("Pad", pixels, builder.integers([0, 1, 0, 0, 0, 0]))
    picked = builder.node("Gather", with_black, builder.constant(sources), axis=1)
    stacked = (copies * builder.batch, *shape)
    return Value(builder.reshape(picked, stacked), stacked, images.dtype), copies
