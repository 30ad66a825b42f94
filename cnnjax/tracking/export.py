"""A trained model as a folder that `mlflow models serve` can serve."""

import importlib.metadata
import inspect
import modulefinder
import tempfile
from pathlib import Path

from cnnjax.errors import CnnjaxError
from cnnjax.files import PACKAGE
from cnnjax.own_layers import is_installed, own_layers
from cnnjax.tracking import configure_mlflow
from cnnjax.tracking.records import WEIGHTS
from cnnjax.training.model import Model

# The folder carries cnnjax's own code, so it needs only what that code imports to predict.
REQUIREMENTS = (
    *("mlflow", "jax", "jaxlib", "optax", "numpy", "pandas", "pillow", "simplejpeg"),
    *("safetensors", "pydantic", "pyyaml", "filelock", "platformdirs", "joblib", "psutil", "tqdm"),
)


def export_model(model: Model, out: Path) -> None:
    """To a folder or, if `out` is named like one, to a checkpoint file."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise CnnjaxError(f"{out} already exists; choose another name, or remove it")
    if out.suffix == ".safetensors":
        model.save(out)
        return
    configure_mlflow()
    import mlflow.pyfunc

    kinds = {type(layer) for _, layer, _ in own_layers(model.network)}
    code = {PACKAGE}.union(*map(_code_of, kinds))
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        model.save(Path(scratch, WEIGHTS))
        # There is no signature, since one would allow only a single size and type of input.
        mlflow.pyfunc.save_model(
            str(Path(scratch, "model")),
            loader_module="cnnjax.tracking.served",
            data_path=str(Path(scratch, WEIGHTS)),
            code_paths=sorted(map(str, code)),
            model_config={"imports": sorted({kind.__module__ for kind in kinds})},
            pip_requirements=[f"{p}=={importlib.metadata.version(p)}" for p in REQUIREMENTS],
        )
        Path(scratch, "model").replace(out)


def _code_of(kind: type) -> set[Path]:
    """The module or package that defines a user's layer, and those beside it that it imports."""
    if kind.__module__ == "__main__":
        raise CnnjaxError("to export a layer of your own, define it in a module, and import that")
    file = Path(inspect.getfile(kind))
    root = file.parents[kind.__module__.count(".") + (file.stem == "__init__")]
    files = [file]
    if not is_installed(str(file)):
        finder = modulefinder.ModuleFinder([str(root)], excludes=["cnnjax"])
        finder.import_hook(kind.__module__)
        found = (vars(module)["__file__"] for module in finder.modules.values())
        files += [Path(name) for name in found if name]
    return {root / file.relative_to(root).parts[0] for file in files}
