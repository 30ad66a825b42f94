"""Where a sliding window lands: output size, padding, unseen pixels and receptive field."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cnnjax.errors import CnnjaxError, check_choice, whole_number

Shape = tuple[int, ...]
Pair = tuple[int, int]
IntOrPair = int | Sequence[int]
Padding = str | IntOrPair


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

    @property
    def outputs(self) -> int:
        return (self.before + self.length + self.after - self.size) // self.stride + 1

    @property
    def reach(self) -> int:
        """The length from the first window's start to the last one's end."""
        return (self.outputs - 1) * self.stride + self.size

    def covered(self) -> list[range]:
        """The input positions under each window, without the padding."""
        starts = (output * self.stride - self.before for output in range(self.outputs))
        return [range(max(start, 0), min(start + self.size, self.length)) for start in starts]

    @property
    def unseen(self) -> int:
        return self.length - len(set().union(*self.covered()))


Spans = tuple[Span, Span]


@dataclass(frozen=True)
class Window:
    size: Pair
    stride: Pair
    padding: str | Pair

    @classmethod
    def of(cls, size: IntOrPair, stride: IntOrPair, padding: Padding) -> "Window":
        """A window from the forms that users type."""
        if isinstance(padding, str):
            check_choice("padding", padding, ("valid", "same"))
        sides = padding if isinstance(padding, str) else pair("padding", padding, least=0)
        return cls(pair("window", size), pair("stride", stride), sides)

    def spans(self, shape: Shape) -> Spans:
        """The window laid on an input of shape (H, W, C)."""
        if len(shape) != 3:
            raise CnnjaxError(f"a window needs an image, but its input is {shape[0]} flat units")
        rows, columns = self._span(0, shape[0]), self._span(1, shape[1])
        if min(rows.outputs, columns.outputs) < 1:
            padding = self.padding if isinstance(self.padding, str) else dimensions(self.padding)
            raise CnnjaxError(
                f"a {dimensions(self.size)} window does not fit its {dimensions(shape[:2])} input "
                f"(stride {dimensions(self.stride)}, padding {padding})"
            )
        return rows, columns

    def _span(self, axis: int, length: int) -> Span:
        size, stride = self.size[axis], self.stride[axis]
        if self.padding == "same":
            total = max((length - 1) // stride * stride + size - length, 0)
        else:
            total = 0 if isinstance(self.padding, str) else 2 * self.padding[axis]
        return Span(length, size, stride, total // 2, total - total // 2)


@dataclass(frozen=True)
class ReceptiveField:
    """The input pixels behind one unit: unit (i, j) sees `size` from `start + (i, j) · jump`."""

    size: Pair = (1, 1)
    jump: Pair = (1, 1)
    start: Pair = (0, 0)

    def through(self, spans: Spans) -> "ReceptiveField":
        rows, columns = (
            (size + (span.size - 1) * jump, jump * span.stride, start - span.before * jump)
            for span, size, jump, start in zip(spans, self.size, self.jump, self.start, strict=True)
        )
        return ReceptiveField(*zip(rows, columns, strict=True))
