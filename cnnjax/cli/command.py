"""What was typed, for jobs that a launcher runs in other processes or on other machines."""

import dataclasses
import json
import os
import time
from dataclasses import dataclass

VARIABLE = "CNNJAX_COMMAND"


@dataclass(frozen=True)
class Command:
    overrides: list[str]
    pid: int
    started: float

    @classmethod
    def publish(cls, overrides: list[str]) -> None:
        command = cls(overrides, os.getpid(), time.time())
        os.environ[VARIABLE] = json.dumps(dataclasses.asdict(command))

    @classmethod
    def current(cls) -> "Command":
        return cls(**json.loads(os.environ[VARIABLE]))

    def identity(self, fresh: bool) -> str:
        """The same command typed again carries on the same sweep."""
        return json.dumps([self.overrides, fresh and self.started])
