"""PyTorch's ResNets, from files and from the Hub, against PyTorch itself."""

import json
import os
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

import cnnjax as cj
from cnnjax.pretrained import hub
from tests.helpers import assert_close, bars

torch = pytest.importorskip("torch", reason="install the `benchmark` extra for PyTorch")
from safetensors.torch import load_file, save_file  # noqa: E402

from experiments.benchmark.torch_resnet import ResNet  # noqa: E402


def random_resnet(*design):
    torch.manual_seed(0)
    net = ResNet(*design, classes=5, width=4).eval()
    for name, tensor in net.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5).sub_(1 if name.endswith(("bias", "mean")) else 0)
    return net


def save(tensors, name="net.safetensors"):
    save_file({key: tensor.contiguous() for key, tensor in tensors.items()}, name)
    return name


def logits(model, images):
    return np.array(cj.apply(model.network, model.params, model.inputs(images), lowering="auto"))


@pytest.mark.parametrize("design", [([1, 3], False), ([2, 1, 1], True), ([1, 1], True, 2)])
def test_other_layouts_load_from_a_file_with_their_own_scaling(design):
    net, own = (
        random_resnet(*design),
        {"mean": [0.5] * 3, "std": [0.25] * 3, "input_size": [3, 40, 36]},
    )
    Path("config.json").write_text(json.dumps({"pretrained_cfg": own}))
    model = cj.load(save(net.state_dict()))
    images = np.random.default_rng(0).integers(0, 256, (2, 40, 36, 3), np.uint8)
    x = torch.tensor(model.pixels(images) / 255 * 4 - 2).float().movedim(3, 1)
    assert_close(logits(model, images), net(x).detach().numpy(), 1e-4)


def test_what_does_not_fit_is_named():
    tensors = random_resnet([1, 1], False).state_dict()
    for change, message in [
        ({"layer2.0.se.fc1.weight": torch.ones(2)}, "a plain ResNet has no layer2.0.se.fc1.weight"),
        ({"layer1.0.conv2.weight": torch.ones(4, 4, 5, 5)}, "layer1.0.conv2.weight is 5×5×4×4"),
    ]:
        with pytest.raises(cj.CnnjaxError, match=message):
            cj.load(save(tensors | change))
    with pytest.raises(cj.CnnjaxError, match=r"lacks layer2\.0\.bn1\.running_var"):
        cj.load(save({k: v for k, v in tensors.items() if k != "layer2.0.bn1.running_var"}))
    Path("config.json").write_text('{"architecture": "resnetblur50"}')
    with pytest.raises(cj.CnnjaxError, match="resnetblur50 is not a plain ResNet"):
        cj.load(save(tensors))


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_is_refused_with_a_command_that_converts_it(zipped, monkeypatch):
    tensors = random_resnet([1], False).half().state_dict()
    torch.save(tensors, "my net.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(cj.CnnjaxError, match="can run code") as refusal:
        cj.load("my net.pth")
    _, _, *words = shlex.split(str(refusal.value).splitlines()[1])
    monkeypatch.setattr("sys.argv", words)
    exec(words[0], {})
    assert len(cj.load("my net.safetensors").classes) == 5


PATHS = (
    "weights/resnet18 clinic-7/resnet_tumours experiments/resnet18 ./a/resnet /a/resnet ~/resnet "
    "timm/resnet18.safetensors timm/resnet18.pth private/patients timm/b/resnet resnet18.a1"
)


def test_what_may_be_a_path_is_never_sent_out(monkeypatch):
    asked = []
    monkeypatch.setattr(hub, "download", lambda name: asked.append(name) or Path(file))
    file = save(random_resnet([1], False).state_dict())
    for reference in PATHS.split():
        with pytest.raises(cj.CnnjaxError, match="there is no checkpoint file"):
            cj.load(reference)
    cj.load("timm/resnet34.tv_in1k")
    cj.load("hf-hub:me/plants")
    Path("timm").mkdir()
    with pytest.raises(cj.CnnjaxError, match="there is no checkpoint file"):
        cj.load("timm/resnet_of_my_own")
    assert asked == ["timm/resnet34.tv_in1k", "me/plants"]


def test_files_as_training_scripts_leave_them():
    tensors = random_resnet([1], False).state_dict()
    plain = cj.load(save(tensors))
    Path("config.json").write_text('["of", "another", "program"]')
    for prefix in "module.", "_orig_mod.", "model._orig_mod.":
        wrapped = cj.load(save({prefix + name: tensor for name, tensor in tensors.items()}))
        assert_close(wrapped.params, plain.params, 0)
    with pytest.raises(cj.CnnjaxError, match="float8"):
        cj.load(save({name: own.to(torch.float8_e4m3fn) for name, own in tensors.items()}))


@pytest.mark.slow
@pytest.mark.skipif(
    not os.environ.get("CNNJAX_DOWNLOAD"), reason="set CNNJAX_DOWNLOAD=1 to download"
)
@pytest.mark.parametrize(
    ("name", "design"), [("resnet18", ([2, 2, 2, 2], False)), ("resnet50", ([3, 4, 6, 3], True))]
)
def test_imagenet_logits_equal_pytorchs_on_photographs(name, design):
    model, files = cj.load(f"timm/{name}.a1_in1k"), load_sample_images().filenames
    net = ResNet(*design).eval()
    net.load_state_dict(load_file(hub.download(f"timm/{name}.a1_in1k")))

    def as_timm(file):
        """The short side to 224 / 0.95, then the middle."""
        with Image.open(file) as image:
            image = image.resize((int(235 * image.width / image.height), 235), Image.BICUBIC)
        left, top = round((image.width - 224) / 2), round(11 / 2)
        return np.array(image)[top : top + 224, left : left + 224]

    x = (np.array([as_timm(file) for file in files]) / 255 - [0.485, 0.456, 0.406]) / [
        0.229,
        0.224,
        0.225,
    ]
    want = net(torch.tensor(x).float().movedim(3, 1)).detach().numpy()
    np.testing.assert_allclose(logits(model, files), want, atol=1e-3)
    assert (model.classes[0], model.classes[-1]) == ("n01440764", "n15075141")
    assert model.predict(files) == [model.classes[best] for best in want.argmax(1)]
    assert model.network == cj.design(name, classes=1000)


def test_small_arrays_are_enlarged_only_fourfold_and_the_last_stage_learns():
    weights = save(random_resnet([1, 1], False).state_dict())
    model = cj.train(bars(30, size=8), weights=weights, epochs=2, enabled=False).model
    before = cj.load(weights).params
    assert model.network.input_shape == (32, 32, 3)
    assert_close(model.params["conv3"], before["conv3"], 0)
    assert (model.params["conv4"]["w"] != before["conv4"]["w"]).any()
