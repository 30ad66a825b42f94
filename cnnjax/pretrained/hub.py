"""Models on the Hugging Face Hub. Only a name that is meant as one leaves this machine."""

import os
import re
from difflib import get_close_matches
from pathlib import Path

from cnnjax.errors import CnnjaxError

PREFIX = "hf-hub:"
RESNET_NAME = re.compile(r"\w[\w-]*/[\w.-]*resne[\w.-]*", re.IGNORECASE)
FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".pkl", ".npz", ".onnx", ".h5")
USUAL_FOLDERS = {"model", "models", "weights", "checkpoints", "runs", "outputs", "exports", "data"}
WEIGHTS, CONFIG = "model.safetensors", "config.json"


def hub_name(reference: str) -> str | None:
    """OWNER/NAME, if that is what a reference means. A mistyped path must not be sent out."""
    if reference.startswith(PREFIX):
        return reference.removeprefix(PREFIX)
    if not RESNET_NAME.fullmatch(reference) or Path(reference).exists():
        return None
    owner = reference.partition("/")[0]
    folders = [*USUAL_FOLDERS, *(path.name for path in Path().iterdir() if path.is_dir())]
    is_path = reference.lower().endswith(FILE_SUFFIXES) or get_close_matches(owner, folders, 1, 0.8)
    return None if is_path else reference


def download(name: str) -> Path:
    """The weights' file, with its config beside it. Once cached, it needs no network."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    constants.HF_HUB_DISABLE_TELEMETRY = True  # in case the user's program imported it first
    try:
        _, weights = (
            cached
            if isinstance(cached := try_to_load_from_cache(name, file), str)
            else hf_hub_download(name, file)
            for file in (CONFIG, WEIGHTS)
        )
    except Exception as error:  # the Hub's client and its transport have errors of their own
        reason = str(error).strip().partition("\n")[0][:200]
        raise CnnjaxError(
            f"cannot download {CONFIG} and {WEIGHTS} of '{name}' from Hugging Face: {reason}"
        ) from None
    return Path(weights)
