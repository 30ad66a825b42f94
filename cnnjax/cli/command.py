"""What was typed, for jobs that a launcher runs in other processes or on other machines."""

import dataclasses
import json
import os
import shlex
from dataclasses import dataclass

from cnnjax.tracking.location import redact

VARIABLE = "CNNJAX_COMMAND"


@dataclass(frozen=True)
class Command:
    overrides: list[str]
    pid: int
    typed: str

    @classmethod
    def publish(cls, overrides: list[str], words: list[str]) -> "Command":
        command = cls(overrides, os.getpid(), shlex.join(["cnnjax", *map(redact, words)]))
        os.environ[VARIABLE] = json.dumps(dataclasses.asdict(command))
        return command

    @classmethod
    def current(cls) -> "Command":
        return cls(**json.loads(os.environ[VARIABLE]))

    @property
    def identity(self) -> str:
        """The same command typed again carries on the same sweep."""
        return json.dumps(self.overrides)
