"""What a network is, layer by layer, from its shapes alone."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

from cnnjax.geometry import Pair, Shape, dimensions
from cnnjax.graph import keeps_positions, receptive_fields
from cnnjax.layers.base import Role
from cnnjax.network import Network


@dataclass(frozen=True)
class LayerSummary:
    name: str
    type: str
    inputs: tuple[str, ...]
    """The layers whose outputs it takes, or "input"."""
    output_shape: Shape
    parameters: int
    multiply_adds: int
    activation_bytes: int
    """The output for one image, in float32."""
    local_field: Pair | None
    """None if a user's layer resizes the image and does not say how; the fields after it too."""
    receptive_field: Pair | None
    jump: Pair | None
    start: Pair | None
    """Where the first unit's receptive field starts; negative inside the padding."""
    unseen: Pair
    """The rows and columns of the layer's input that no window covers."""


@dataclass(frozen=True, repr=False)
class Summary:
    input_shape: Shape
    parameters: int
    multiply_adds: int
    activation_bytes: int
    layers: list[LayerSummary]

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __repr__(self) -> str:
        def costs(part: "LayerSummary | Summary") -> list[str]:
            memory = f"{part.activation_bytes / 1024:,.1f} KiB"
            return [f"{part.parameters:,}", f"{part.multiply_adds:,}", memory]

        rows = [["input", "", dimensions(self.input_shape)]]
        for layer in self.layers:
            fields = [
                dimensions(f) if f else "?" for f in (layer.local_field, layer.receptive_field)
            ]
            unseen = "rows {}, columns {}".format(*layer.unseen) if any(layer.unseen) else ""
            shape = dimensions(layer.output_shape)
            follows = layer.inputs == (rows[-1][0],)
            kind = layer.type if follows else f"{layer.type} of {' + '.join(layer.inputs)}"
            rows.append([layer.name, kind, shape, *costs(layer), *fields, unseen])
        rows.append(["total", "", "", *costs(self)])
        headers = ["layer", "type", "output", "parameters", "multiply-adds", "memory"]
        headers += ["local field", "receptive field", "unseen"]
        align = ["left"] * 3 + ["right"] * 5 + ["left"]
        return tabulate(rows, headers, colalign=align, disable_numparse=True)


def summarize(net: Network) -> Summary:
    layers = []
    for node, field in zip(net.nodes, receptive_fields(net.nodes)[1:], strict=True):
        name, layer, inputs, shape, output = node
        spans, roles = layer.spans(shape), net.roles.get(name, {})
        local = (1, 1) if keeps_positions(node) else None
        parameters = (key for key, role in roles.items() if role is not Role.STATISTIC)
        layers.append(
            LayerSummary(
                name=name,
                type=f"{layer.type_name} {getattr(layer, 'kind', '')}".strip(),
                inputs=tuple(("input", *net.names)[value] for value in inputs),
                output_shape=output,
                parameters=sum(math.prod(net.weight_shapes[name][key]) for key in parameters),
                multiply_adds=layer.multiply_adds(shape),
                activation_bytes=4 * math.prod(output),
                local_field=(spans[0].extent, spans[1].extent) if spans else local,
                receptive_field=field.size if field else None,
                jump=field.jump if field else None,
                start=field.start if field else None,
                unseen=(spans[0].unseen, spans[1].unseen) if spans else (0, 0),
            )
        )
    return Summary(
        net.input_shape,
        sum(layer.parameters for layer in layers),
        sum(layer.multiply_adds for layer in layers),
        sum(layer.activation_bytes for layer in layers),
        layers,
    )
