"""The checkpoint file: safetensors, with a format version, a description and a checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from cnnjax.errors import CnnjaxError
from cnnjax.inference import format1

FORMAT_VERSION = 2
Arrays = dict[str, np.ndarray]


def _checksum(arrays: Arrays, description: str) -> str:
    checksum = hashlib.sha256(description.encode())
    for name, array in sorted(arrays.items()):
        checksum.update(f"{name} {array.dtype} {array.shape}".encode())
        checksum.update(array.reshape(-1).view(np.uint8).data)
    return checksum.hexdigest()


def encode(arrays: Arrays, description: dict[str, Any]) -> bytes:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(description)
    metadata = {"format_version": str(FORMAT_VERSION), "cnnjax": text}
    return safetensors.numpy.save(arrays, metadata | {"sha256": _checksum(arrays, text)})


def decode(content: bytes, source: Path) -> tuple[Arrays, dict[str, Any]]:
    try:
        arrays = safetensors.numpy.load(content)
    except (SafetensorError, KeyError) as error:
        raise CnnjaxError(f"{source} is damaged, or is not a cnnjax checkpoint ({error})") from None
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    metadata = header.get("__metadata__") or {}
    if "cnnjax" not in metadata:
        raise CnnjaxError(f"{source} is a safetensors file, but not a cnnjax checkpoint")
    if (version := metadata.get("format_version")) not in ("1", str(FORMAT_VERSION)):
        raise CnnjaxError(
            f"{source} has checkpoint format {version}, and this cnnjax "
            f"reads up to format {FORMAT_VERSION}; upgrade cnnjax"
        )
    if metadata.get("sha256") != _checksum(arrays, metadata["cnnjax"]):
        raise CnnjaxError(f"{source} is damaged: its content does not match its checksum")
    description = json.loads(metadata["cnnjax"])
    return arrays, format1.migrate(description) if version == "1" else description
