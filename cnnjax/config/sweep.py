"""The settings that belong to a whole command."""

from typing import Annotated

from pydantic import Field

from cnnjax.config.fields import Amount, Count, Section, Several, Share, Size


class HalvingConfig(Section):
    after: Several[Count] = []
    keep: Share = 0.5


class TrackingConfig(Section):
    uri: str | None = None
    experiment: Annotated[str, Field(min_length=1)] = "cnnjax"
    name: str | None = None
    enabled: bool = True
    retry_seconds: Amount = 120.0


class HostsConfig(Section):
    coordinator: str | None = None
    count: Count = 1
    index: Size = 0
