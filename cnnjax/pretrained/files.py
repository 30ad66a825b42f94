"""Open a file of weights, whoever wrote it. Nothing is ever unpickled."""

import contextlib
import shlex
from pathlib import Path

from safetensors import SafetensorError, safe_open

from cnnjax.errors import CnnjaxError
from cnnjax.inference.model import Model

PICKLES = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")
"""How torch.save's two formats begin."""
CONVERT = (
    "import sys, torch, safetensors.torch as s; w = torch.load(sys.argv[1], 'cpu', "
    "weights_only=True); s.save_file({k: v.contiguous() for k, v in w.items()}, sys.argv[2])"
)


def read_model(path: Path) -> Model:
    """A cnnjax checkpoint, or a ResNet from PyTorch."""
    with path.open("rb") as file:
        if file.read(4) in PICKLES:
            files = shlex.join(map(str, (path, path.with_suffix(".safetensors"))))
            raise CnnjaxError(
                f"{path} is a pickle or an archive, and opening a pickle can run code. "
                f'If it is PyTorch\'s and you trust it, convert it:\npython -c "{CONVERT}" {files}'
            )
    names: list[str] = []
    with contextlib.suppress(SafetensorError), safe_open(path, "numpy") as tensors:
        names = tensors.keys()
    if any(name.endswith(".weight") for name in names) and "input/mean" not in names:
        from cnnjax.pretrained.resnet import read_resnet

        return read_resnet(path)
    return Model.read(path)
