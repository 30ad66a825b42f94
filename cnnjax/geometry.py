"""Where a sliding window lands: output size, padding, unseen pixels and receptive field."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from cnnjax.errors import CnnjaxError, check_choice, whole_number

Shape = tuple[int, ...]
Pair = tuple[int, int]
IntOrPair = int | Sequence[int]
Padding = str | int | Sequence[IntOrPair]


def dimensions(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def pair(what: str, value: Any, least: int = 1) -> Pair:
    """One number or [rows, columns], as (rows, columns)."""
    values = value if isinstance(value, list | tuple) else (value, value)
    if len(values) != 2:
        raise CnnjaxError(f"{what} takes one number or [rows, columns], not {value!r}")
    return whole_number(what, values[0], least), whole_number(what, values[1], least)


@dataclass(frozen=True)
class Span:
    """A window along one axis of an input of known length."""

    length: int
    size: int
    stride: int
    before: int = 0
    after: int = 0
    dilation: int = 1

    @property
    def extent(self) -> int:
        """From the window's first tap to its last."""
        return (self.size - 1) * self.dilation + 1

    @property
    def offsets(self) -> range:
        return range(0, self.extent, self.dilation)

    @property
    def outputs(self) -> int:
        return (self.before + self.length + self.after - self.extent) // self.stride + 1

    @property
    def reach(self) -> int:
        """The length from the first window's start to the last one's end."""
        return (self.outputs - 1) * self.stride + self.extent

    def mirrored(self) -> "Span":
        """At stride 1, the window that looks from the outputs back at the input."""
        before, after = (self.extent - 1 - side for side in (self.before, self.after))
        return replace(self, length=self.outputs, before=before, after=after)

    def tiled(self, count: int) -> "Span":
        """The wider window that lies behind this many outputs in a row."""
        return replace(self, size=self.size + (count - 1) * self.stride, stride=count * self.stride)

    def covered(self) -> list[range]:
        """The input positions under each window, without the padding."""
        starts = (output * self.stride - self.before for output in range(self.outputs))
        return [
            range(max(at, at % self.dilation), min(at + self.extent, self.length), self.dilation)
            for at in starts
        ]

    @property
    def unseen(self) -> int:
        return self.length - len(set().union(*self.covered()))


Spans = tuple[Span, Span]


@dataclass(frozen=True)
class Window:
    size: Pair
    stride: Pair
    padding: str | Pair | tuple[Pair, Pair]
    """By name, for both sides of each axis, or as (before, after) for each axis."""
    dilation: Pair = (1, 1)

    @classmethod
    def of(
        cls, size: IntOrPair, stride: IntOrPair, padding: Padding, dilation: IntOrPair = 1
    ) -> "Window":
        """A window from the forms that users type."""
        sides: Any = padding
        if isinstance(padding, str):
            check_choice("padding", padding, ("valid", "same", "half"))
        elif isinstance(padding, Sequence) and [isinstance(p, Sequence) for p in sides] == [1, 1]:
            sides = tuple(pair("padding", axis, least=0) for axis in padding)
        else:
            sides = pair("padding", padding, least=0)
        return cls(pair("window", size), pair("stride", stride), sides, pair("dilation", dilation))

    def spans(self, shape: Shape) -> Spans:
        """The window laid on an input of shape (H, W, C)."""
        if len(shape) != 3:
            raise CnnjaxError(f"a window needs an image, but its input is {shape[0]} flat units")
        rows, columns = self._span(0, shape[0]), self._span(1, shape[1])
        if min(rows.outputs, columns.outputs) < 1:
            named = isinstance(self.padding, str)
            padding = self.padding if named else dimensions((rows.before, columns.before))
            dilated = f", dilation {dimensions(self.dilation)}" * (self.dilation != (1, 1))
            raise CnnjaxError(
                f"a {dimensions(self.size)} window does not fit its {dimensions(shape[:2])} input "
                f"(stride {dimensions(self.stride)}, padding {padding}{dilated})"
            )
        return rows, columns

    def _span(self, axis: int, length: int) -> Span:
        bare = Span(length, self.size[axis], self.stride[axis], dilation=self.dilation[axis])
        if self.padding == "same":
            total = max((length - 1) // bare.stride * bare.stride + bare.extent - length, 0)
            before, after = total // 2, total - total // 2
        elif isinstance(self.padding, str):
            before = after = (bare.extent - 1) // 2 if self.padding == "half" else 0
        else:
            before, after = pair("padding", self.padding[axis], least=0)
        return replace(bare, before=before, after=after)


@dataclass(frozen=True)
class ReceptiveField:
    """The input pixels behind one unit: unit (i, j) sees `size` from `start + (i, j) · jump`."""

    size: Pair = (1, 1)
    jump: Pair = (1, 1)
    start: Pair = (0, 0)

    @classmethod
    def around(cls, fields: Sequence["ReceptiveField"]) -> "ReceptiveField":
        """Of a unit that joins several branches."""
        top, left = (min(own.start[axis] for own in fields) for axis in (0, 1))
        bottom, right = (max(own.start[axis] + own.size[axis] for own in fields) for axis in (0, 1))
        return cls((bottom - top, right - left), fields[0].jump, (top, left))

    def through(self, spans: Spans) -> "ReceptiveField":
        rows, columns = (
            (size + (span.extent - 1) * jump, jump * span.stride, start - span.before * jump)
            for span, size, jump, start in zip(spans, self.size, self.jump, self.start, strict=True)
        )
        return ReceptiveField(*zip(rows, columns, strict=True))
