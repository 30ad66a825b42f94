"""Models on the Hugging Face Hub. Only a name that is meant as one leaves this machine."""

import os
import re
from pathlib import Path

from cnnjax.errors import CnnjaxError

PREFIX = "hf-hub:"
TIMM_RESNET = re.compile(r"timm/[\w.-]*resne[\w.-]*")
FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".pkl", ".npz", ".onnx", ".h5")
WEIGHTS, CONFIG = "model.safetensors", "config.json"


def hub_name(reference: str) -> str | None:
    """OWNER/NAME, if that is what a reference means. A mistyped path must not be sent out.

    Any other owner could be a folder that is somewhere else, so it needs the prefix.
    """
    if reference.startswith(PREFIX):
        return reference.removeprefix(PREFIX)
    is_path = reference.lower().endswith(FILE_SUFFIXES) or Path("timm").exists()
    return reference if TIMM_RESNET.fullmatch(reference) and not is_path else None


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
