"""The settings under `compare`."""

from typing import Annotated

from pydantic import Field

from cnnjax.config.fields import Count, Section


class CompareConfig(Section):
    trials: Count | None = None
    margin: Annotated[float, Field(gt=0)] | None = None
