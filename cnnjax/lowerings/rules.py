"""A row of a lowering table, and the rows that several platforms share."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cnnjax.layers import Activation, BlurPool, Conv, Dense, Layer, Pool
from cnnjax.layers.activation import ACTIVATIONS
from cnnjax.layers.linear import Bias
from cnnjax.lowerings.steps import Layout, Step

Match = Callable[[Any], bool]
"""Of one step."""


def exactly(kind: type[Layer], fields: str = "", /, **values: Any) -> Match:
    """A layer of this very type, whose other fields than those named are as they are by default.

    So neither a subclass nor a field that a form knows nothing of is ever lowered by that form.
    """
    named = {*fields.split(), *values}
    others = {own.name: own.default for own in dataclasses.fields(kind) if own.name not in named}

    def match(step: Step) -> bool:
        return type(step.layer) is kind and all(
            getattr(step.layer, name) in (value, (value, value))
            for name, value in (others | values).items()
        )

    return match


@dataclass(frozen=True)
class AnyNumber:
    """Of steps in a row that match one of these."""

    matches: tuple[Match, ...]


@dataclass(frozen=True)
class Rule:
    """Steps in a row that fit `pattern`, and of which `where` holds, become `form(*steps)`."""

    pattern: Sequence[Match | AnyNumber]
    form: Callable[..., Sequence[Step]]
    where: Callable[..., bool] = lambda *steps: True

    def _end(self, chain: list[Step], start: int) -> int | None:
        end = start
        for part in self.pattern:
            if isinstance(part, AnyNumber):
                while end < len(chain) and any(match(chain[end]) for match in part.matches):
                    end += 1
            elif end < len(chain) and part(chain[end]):
                end += 1
            else:
                return None
        return end if self.where(*chain[start:end]) else None

    def rewrite(self, chain: list[Step]) -> list[Step]:
        """Until it fits nowhere."""
        start = 0
        while start < len(chain):
            if end := self._end(chain, start):
                chain = [*chain[:start], *self.form(*chain[start:end]), *chain[end:]]
                start = max(start - 1, 0)
            else:
                start += 1
        return chain


CONV_FIELDS = "filters window stride padding init frozen"
CONV = exactly(Conv, CONV_FIELDS, bias=False)
DILATED_CONV = exactly(Conv, f"{CONV_FIELDS} dilation", bias=False)
GROUPED_CONV = exactly(Conv, f"{CONV_FIELDS} dilation groups", bias=False)
DENSE = exactly(Dense, "units init frozen", bias=False)
POOL = exactly(Pool, "kind window stride padding")
MAX_POOL = exactly(Pool, "window stride padding", kind="max")
ACTIVATION = exactly(Activation, "kind")
BIAS = exactly(Bias)


def _bias_apart(step: Any) -> list[Step]:
    product = dataclasses.replace(step, layer=dataclasses.replace(step.layer, bias=False))
    return [product, step.as_form(Bias(), Layout.AS_GIVEN, own_rule=False)]


def _monotonic(step: Any) -> bool:
    return BIAS(step) or (ACTIVATION(step) and ACTIVATIONS[step.layer.kind].monotonic)


def _maximum_then_blur(step: Any) -> list[Step]:
    maximum, blur = step.layer.parts(step.shape)
    return [dataclasses.replace(step, layer=maximum), step.as_form(blur, Layout.AS_GIVEN)]


def _pads_in_name_only(pool: Any) -> bool:
    spans = pool.layer.spans(pool.shape)
    return pool.layer.padding != "valid" and not any(span.before + span.after for span in spans)


def _unpadded(pool: Any) -> list[Step]:
    return [dataclasses.replace(pool, layer=dataclasses.replace(pool.layer, padding="valid"))]


FIRST_RULES = (
    Rule([POOL], _unpadded, where=_pads_in_name_only),
    Rule([exactly(Conv, f"{CONV_FIELDS} dilation groups", bias=True)], _bias_apart),
    Rule([exactly(Dense, "units init frozen", bias=True)], _bias_apart),
    Rule([exactly(BlurPool, "window stride padding")], _maximum_then_blur),
    # What commutes with a maximum can run after it, on fewer values.
    Rule([_monotonic, MAX_POOL], lambda first, pool: [pool, first]),
)
