"""The code of an exported MLflow model. MLflow imports this module; nothing is pickled."""

import base64
import binascii
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from cnnjax.custom_layers import import_layers
from cnnjax.errors import CnnjaxError
from cnnjax.inference.model import Model

FORM = 'send {"inputs": [IMAGE, ...]}, each an array of pixels or an image file in base64'


class Served:
    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, inputs: Any, params: Any = None) -> pd.DataFrame:
        try:
            probabilities = self.model.probabilities(_images(inputs))
        except CnnjaxError as error:  # of any other error, the client would not learn the cause
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return pd.DataFrame(
            {
                "label": [self.model.classes[best] for best in probabilities.argmax(1)],
                "probability": probabilities.max(1).astype(float),
                "probabilities": probabilities.tolist(),
            }
        )


def _images(inputs: Any) -> np.ndarray | list[bytes]:
    """Text is always a file's content, never its name: a client may read nothing of the server."""
    array = np.asarray(inputs)
    if array.dtype.kind in "biuf":
        return array.astype(np.float64)  # JSON may write 1.0 as 1
    try:
        return [base64.b64decode(text) for text in array.ravel()]
    except (binascii.Error, TypeError, ValueError):
        raise CnnjaxError(FORM) from None


def _load_pyfunc(data_path: str, model_config: dict[str, Any]) -> Served:
    import_layers(model_config["imports"])
    return Served(Model.read(Path(data_path)))
