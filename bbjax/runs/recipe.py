"""A stored config: all that is needed to rebuild a model."""

import dataclasses
from pathlib import Path
from typing import Any

from bbjax.config.keys import Settings
from bbjax.errors import UserError, require
from bbjax.files import to_json

FORMAT_VERSION = 1

# What a stored config meant by lacking a key. Other keys that it lacks take their defaults.
_AUTHORS_WAY = {"open_gates": False, "absolute": 0.0, "transport": 0.0, "loss_power": 1.0}
_ABSENT = {"stacked": _AUTHORS_WAY, "encoder_decoder": _AUTHORS_WAY, "pgn": {"loss_power": 1.0}}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The content of `config.json`."""

    settings: Settings
    frame_shape: tuple[int, ...]

    def to_json(self) -> str:
        header = {"format_version": FORMAT_VERSION, "frame_shape": self.frame_shape}
        return to_json(header | self.settings.to_dict()) + "\n"

    @classmethod
    def from_dict(cls, values: Any, source: Path) -> "Recipe":
        try:
            values = dict(values)
            version, frame_shape = values.pop("format_version"), values.pop("frame_shape")
            require(
                version <= FORMAT_VERSION, f"{source} is from a newer bbjax; upgrade to read it"
            )
            values["model"] = _ABSENT.get(values["model"]["name"], {}) | values["model"]
            return cls(Settings.from_dict(values), tuple(frame_shape))
        except (KeyError, TypeError) as error:
            raise UserError(f"{source} is not a bbjax config ({error!r})") from error
