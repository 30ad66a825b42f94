"""The code of an exported MLflow model. MLflow runs this file; nothing is pickled."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from cnnjax.architecture import import_layers
from cnnjax.training.model import Model


class Classifier(PythonModel):
    def load_context(self, context: Any) -> None:
        import_layers(context.model_config["imports"])
        self.model = Model.read(Path(context.artifacts["weights"]))

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN201
        # MLflow reads type hints here as a schema, and has none for arrays.
        probabilities = self.model.probabilities(np.asarray(model_input))
        return pd.DataFrame(
            {
                "label": [self.model.classes[best] for best in probabilities.argmax(1)],
                "probability": probabilities.max(1).astype(float),
                "probabilities": probabilities.tolist(),
            }
        )


set_model(Classifier())
