"""A trained model as a folder that `mlflow models serve` can serve."""

import ast
import importlib.metadata
import importlib.util
import re
import tempfile
from pathlib import Path

from cnnjax.custom_layers import custom_layers, is_installed
from cnnjax.errors import CnnjaxError
from cnnjax.files import PACKAGE
from cnnjax.inference.model import Model
from cnnjax.tracking import configure_mlflow
from cnnjax.tracking.records import WEIGHTS

# The folder carries cnnjax's own code, so it needs only what that code imports to predict.
REQUIREMENTS = (
    *("mlflow", "jax", "jaxlib", "optax", "numpy", "pandas", "pillow", "simplejpeg"),
    *("safetensors", "pydantic", "pyyaml", "filelock", "platformdirs", "joblib", "psutil", "tqdm"),
)
OTHER_FORMATS = re.compile(
    r"\.(ort|pth?|pt2|bin|ckpt|pkl|pickle|joblib|h5|hdf5|keras|pb|tflite|mlmodel|mlpackage"
    r"|gguf|engine|msgpack|np[yz]|json|ya?ml|csv|txt|zip|tar|t?gz)",
    re.IGNORECASE,
)


def export_model(model: Model, out: Path) -> None:
    """To a folder or, if `out` is named like one, to an ONNX or checkpoint file."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise CnnjaxError(f"{out} already exists; choose another name, or remove it")
    if out.suffix.lower() == ".onnx":
        from cnnjax.inference.onnx_export import save_onnx

        save_onnx(model, out)
        return
    if OTHER_FORMATS.fullmatch(out.suffix):
        raise CnnjaxError(
            f"cannot export to {out.suffix}: name a folder, or a .safetensors or .onnx file"
        )
    if out.suffix.lower() == ".safetensors":
        model.save(out)
        return
    configure_mlflow()
    import mlflow.pyfunc

    modules = {type(layer).__module__ for _, layer, _ in custom_layers(model.network)}
    code = {PACKAGE} | _users_code(modules)
    needs = REQUIREMENTS + (("pi-heif",) if importlib.util.find_spec("pi_heif") else ())
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        model.save(Path(scratch, WEIGHTS))
        # There is no signature, since one would allow only a single size and type of input.
        mlflow.pyfunc.save_model(
            str(Path(scratch, "model")),
            loader_module="cnnjax.tracking.served",
            data_path=str(Path(scratch, WEIGHTS)),
            code_paths=sorted(map(str, code)),
            model_config={"imports": sorted(modules)},
            pip_requirements=[f"{p}=={importlib.metadata.version(p)}" for p in needs],
        )
        Path(scratch, "model").replace(out)


def _users_code(modules: set[str]) -> set[Path]:
    """The files or packages of these modules, and of all others of the user's that they import."""
    if "__main__" in modules:
        raise CnnjaxError("to export a layer of your own, define it in a module, and import that")
    found = {path for module in modules for path in _locations(module)}
    unread = [path for path in found if not is_installed(path)]
    while unread:
        path = unread.pop()
        imports = set().union(*map(_imports, path.rglob("*.py") if path.is_dir() else [path]))
        new = {p for module in imports for p in _locations(module) if not is_installed(p)} - found
        found |= new
        unread += new
    return found


def _locations(module: str) -> list[Path]:
    """Of the top-level module or package that holds it."""
    spec = importlib.util.find_spec(module.partition(".")[0])
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [Path(place).absolute() for place in places if place and Path(place).exists()]


def _imports(file: Path) -> set[str]:
    nodes = list(ast.walk(ast.parse(file.read_bytes())))
    plain = {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    named = {str(n.module) for n in nodes if isinstance(n, ast.ImportFrom) and not n.level}
    return (plain | named) - {"__main__"}
