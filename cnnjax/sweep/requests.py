"""What is asked for: the user's own choices, over defaults that may suit the data."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cnnjax.config.presets import compose, is_chosen
from cnnjax.pretrained.transfer import Pretrained
from cnnjax.tracking.records import name_of


@dataclass(frozen=True, eq=False)
class Request:
    chosen: Mapping[str, Any]
    """Presets and dotted keys: those typed, or set by an experiment, a variant or an own file."""
    settings: dict[str, str] = field(default_factory=dict)
    """The values of the keys that the sweep varies. They tell its trials apart."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Presets and dotted keys that go beneath the chosen ones."""
    pretrained: Pretrained | None = None
    """What `model.weights` named when the command began."""

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        return compose(self.chosen, self.defaults)

    @property
    def name(self) -> str:
        return name_of(self.settings) or str(self.config["model"].get("name", "custom"))

    def chose(self, key: str) -> bool:
        return is_chosen(key, self.chosen)

    def but(self, changes: Mapping[str, Any], settings: dict[str, str]) -> "Request":
        """Another trial, with these dotted keys changed, under these settings."""
        kept = {key: value for key, value in self.chosen.items() if key not in changes}
        return dataclasses.replace(self, chosen=kept | dict(changes), settings=settings)
