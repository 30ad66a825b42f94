"""The settings that belong to a whole command."""

import os
from typing import Annotated

from pydantic import Field

from cnnjax.config.fields import Amount, Count, Section, Several, Share, Size


class HalvingConfig(Section):
    after: Several[Count] = []
    keep: Share = 0.5


class TrackingConfig(Section):
    uri: str | None = None
    experiment: Annotated[str, Field(min_length=1)] | None = None
    name: str | None = None
    enabled: bool = True
    retry_seconds: Amount = 120.0

    @property
    def experiment_name(self) -> str:
        return self.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "cnnjax"


class HostsConfig(Section):
    coordinator: str | None = None
    count: Count = 1
    index: Size = 0
