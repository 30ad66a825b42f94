"""Read the kernels of a training step from a compiled program's text."""

import math
import re
from dataclasses import dataclass

COMPUTATION = re.compile(r"^(ENTRY|%\S+) .*\{\n((?: .*\n)*)\}", re.M)
INSTRUCTION = re.compile(r"^ +(?:ROOT )?%\S+ = (.*?) ([a-z][\w-]*)\((.*)", re.M)
ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
WORKSPACE = re.compile(r"[su]8\[\d*\](\{\d*\})?\)$")
NO_KERNEL = {
    *("add-dependency", "after-all", "bitcast", "constant", "get-tuple-element"),
    *("opt-barrier", "parameter", "tuple"),
}


@dataclass(frozen=True)
class Kernel:
    operation: str
    result: str
    details: str

    @property
    def written_bytes(self) -> int:
        """Without the workspace that cuBLAS and cuDNN return last."""
        result = WORKSPACE.sub("", self.result) if self.operation == "custom-call" else self.result
        return sum(
            int(bits or 8) * math.prod(int(size) for size in sizes.split(",") if size) // 8
            for bits, sizes in ARRAY.findall(result)
        )

    @property
    def is_grouped_convolution(self) -> bool:
        return bool(re.search(r"(feature|batch)_group_count=(?!1\b)", self.details))

    def __str__(self) -> str:
        names = re.findall(r'(?:custom_call_target|op_name)="([^"]*)"', self.details)
        return " ".join([self.operation, self.result, *(name[-60:] for name in names)])


def step_kernels(text: str) -> list[Kernel]:
    """Those of the longest loop, or of the whole program if it has none.

    A loop inside it counts as often as it is known to run.
    """
    bodies = {name: INSTRUCTION.findall(body) for name, body in COMPUTATION.findall(text)}
    loops: list[list[Kernel]] = []

    def kernels_of(name: str) -> list[Kernel]:
        kernels = []
        for result, operation, details in bodies[name]:
            if operation in ("while", "call"):
                inner = kernels_of(re.findall(r"(?:body|to_apply)=(%[\w.-]+)", details)[0])
                trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', details)
                kernels += inner * (int(trips[1]) if trips else 1)
                loops.extend([inner] if operation == "while" else [])
            elif operation not in NO_KERNEL:
                kernels.append(Kernel(operation, result, details))
        return kernels

    whole = kernels_of("ENTRY")
    return max(loops, key=len, default=whole)
