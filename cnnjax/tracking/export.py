"""A trained model as a folder that `mlflow models serve` can serve."""

import importlib.metadata
import inspect
import tempfile
import warnings
from pathlib import Path

import numpy as np

from cnnjax.errors import CnnjaxError
from cnnjax.files import PACKAGE
from cnnjax.tracking import configure_mlflow
from cnnjax.tracking.records import WEIGHTS
from cnnjax.training.model import Model

configure_mlflow()

import mlflow.pyfunc  # noqa: E402
from mlflow.models import ModelSignature  # noqa: E402
from mlflow.types import Schema, TensorSpec  # noqa: E402

# The folder carries cnnjax's own code, so it needs only what that code imports to predict.
REQUIREMENTS = (
    *("mlflow", "jax", "jaxlib", "optax", "numpy", "pandas", "pillow", "simplejpeg"),
    *("safetensors", "pydantic", "pyyaml", "filelock", "platformdirs", "joblib", "psutil", "tqdm"),
)


def export_model(model: Model, folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise CnnjaxError(f"{folder} already exists; choose another folder, or remove it")
    kinds = {type(layer) for layer in model.network.layers}
    own = {
        k.__module__: inspect.getfile(k) for k in kinds if not k.__module__.startswith("cnnjax.")
    }
    if "__main__" in own:
        raise CnnjaxError(
            "to export a layer of your own, define it in a module that can be imported"
        )
    roots = [
        Path(file).parents[name.count(".") - 1] if "." in name else file
        for name, file in own.items()
    ]
    # float32 takes pixels of 0 to 255 and of 0 to 1 alike, where uint8 would round the second.
    pixels = TensorSpec(np.dtype("float32"), (-1, *model.network.input_shape))
    folder.parent.mkdir(parents=True, exist_ok=True)
    # MLflow warns of the missing type hints and input example that the signature stands in for.
    quiet = warnings.catch_warnings(record=True)
    with quiet, tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        model.save(Path(scratch, WEIGHTS))
        mlflow.pyfunc.save_model(
            str(Path(scratch, "model")),
            python_model=str(PACKAGE / "tracking" / "served.py"),
            artifacts={"weights": str(Path(scratch, WEIGHTS))},
            code_paths=[str(path) for path in {PACKAGE, *roots}],
            model_config={"imports": sorted(own)},
            signature=ModelSignature(Schema([pixels])),
            pip_requirements=[f"{p}=={importlib.metadata.version(p)}" for p in REQUIREMENTS],
        )
        Path(scratch, "model").replace(folder)
