"""All the pictures of one run, from its weights and, where it is still at hand, its data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from cnnjax.config import DataConfig
from cnnjax.data import Collection, Loader, load_collection
from cnnjax.errors import CnnjaxError, check_choice
from cnnjax.inference.evaluation import evaluate
from cnnjax.inference.model import Model
from cnnjax.layers.conv import Filters
from cnnjax.report import inspection, run_plots
from cnnjax.report.architecture_plot import architecture
from cnnjax.report.drawing import Picture, evenly
from cnnjax.summary import summarize

PATCH_FILTERS, PATCHES = 8, 10


@dataclass(frozen=True)
class Focus:
    """What the user chose to look at."""

    image: str | Path | int | None = None
    """A file, or the number of a validation image."""
    filter: str | None = None
    """A layer, or one filter of it, such as conv2:7."""
    data: Callable[[dict | None], Loader] | None = None
    """The training data that the user named, given the run's own data settings, if it has any."""


@dataclass
class RunReport:
    name: str
    pictures: list[Picture] = field(default_factory=list)
    note: str = ""


def _training_data(model: Model, config: dict | None, focus: Focus) -> Collection:
    if focus.data:
        collection = focus.data(config and config["data"])(model.preparation)
    elif config and config["data"]["source"] != "arrays":
        collection = load_collection(DataConfig(**config["data"]), model.preparation)
    elif config:
        raise CnnjaxError("give the arrays to cnnjax.write_report(data=...)")
    else:
        raise CnnjaxError("name it, as in data=folder data.path=DIR")
    if collection.fingerprint != model.origin["content"]:
        raise CnnjaxError("this is not the data as it was in training")
    return collection


def _filters(model: Model, choice: str | None) -> tuple[str, list[int]] | None:
    fields = {layer.name: layer.receptive_field for layer in summarize(model.network).layers}
    layers = {n: layer for n, layer, _ in model.network if isinstance(layer, Filters) and fields[n]}
    if not layers and choice is None:
        return None
    on_main_path = [name for name in layers if not name.startswith("skip")] or list(layers)
    name, _, number = (choice or on_main_path[-1]).partition(":")
    check_choice("layer of filters", name, layers)
    if number and not (number.isdecimal() and int(number) < layers[name].filters):
        raise CnnjaxError(f"{name} has filters 0 to {layers[name].filters - 1}, not '{number}'")
    return name, [int(number)] if number else list(range(min(PATCH_FILTERS, layers[name].filters)))


def build_run_report(name: str, model: Model, config: dict | None, focus: Focus) -> RunReport:
    """`config` is the run's; a checkpoint file has none."""
    summary, chosen = summarize(model.network), _filters(model, focus.filter)
    pictures = [architecture(summary), run_plots.first_filters(model)]
    about_data: list[Picture | None] = []
    image, label, note = None, None, ""
    try:
        data = _training_data(model, config, focus)
    except CnnjaxError as error:
        if focus.data or focus.filter or isinstance(focus.image, int):
            raise CnnjaxError(f"those pictures need the training data: {error}") from None
        note = f"Some pictures need the training data, and are left out: {error}"
    else:
        split = "test" if model.record and not len(model.record["val"]) else "val"
        scored = evaluate(model, lambda preparation: data, split)
        number = focus.image if isinstance(focus.image, int) else 0
        if not 0 <= number < len(scored.index):
            raise CnnjaxError(f"the validation images are numbered 0 to {len(scored.index) - 1}")
        image, label = data.images[scored.index[number]], int(scored.labels[number])
        if chosen:
            searched = data.images[
                scored.index[evenly(len(scored.index), inspection.search_size(model))]
            ]
            patches = inspection.exciting_patches(model, searched, *chosen, PATCHES)
            about_data.append(run_plots.patch_grid(patches, *chosen, len(searched)))
        about_data += [run_plots.confusion(scored), run_plots.mistakes(scored, data.images)]
    if isinstance(focus.image, str | Path):
        image = model.pixels(focus.image)[0]
        label = int(model.probabilities(image[None]).argmax())
    if image is not None and label is not None:
        signals = inspection.signals(model, image, label)
        pictures.append(run_plots.receptive_fields(summary, image))
        names = ["pixels", *model.network.names]
        pictures.append(run_plots.signal_maps(names, signals, model.classes[label]))
    return RunReport(name, [picture for picture in pictures + about_data if picture], note)
