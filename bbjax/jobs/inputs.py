"""Turns what a caller gives as `data` into settings and an open source."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bbjax import worlds
from bbjax.config.keys import Settings
from bbjax.data.io.reader import Arrays
from bbjax.data.recordings import IN_MEMORY
from bbjax.data.source import Source
from bbjax.data.videos import fingerprint
from bbjax.errors import require

Data = str | Path | Arrays | None


def with_data(overrides: Mapping[str, Any] | None, data: Data) -> dict[str, Any]:
    """The overrides, with `data` as their `data.path`."""
    overrides = dict(overrides or {})
    if data is not None:
        require("data.path" not in overrides, "give data or data.path, not both")
        overrides["data.path"] = str(data) if isinstance(data, str | Path) else IN_MEMORY
    return overrides


def opened(
    settings: Settings, data: Data, earlier: Settings | None = None
) -> tuple[Settings, Source]:
    """Opens the videos. If an `earlier` run trained on them, its clips decide their split."""
    videos = None
    if not (data is None or isinstance(data, str | Path)):
        videos = worlds.read_data(settings.data, data)
        path = f"{IN_MEMORY}{fingerprint(videos)}>"  # Arrays are known by what they hold.
        settings = dataclasses.replace(settings, data=dataclasses.replace(settings.data, path=path))
    if earlier and earlier.data.path and earlier.data.path == settings.data.path:
        settings = dataclasses.replace(settings, train=earlier.train)
    return settings, worlds.open_source(settings, videos)
