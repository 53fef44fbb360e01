"""The worlds that can be simulated, and the opening of any source of videos.

This is the one place that lists the bundled worlds. Each is a folder beside this file.
"""

import dataclasses
from typing import Any

import numpy as np

from bbjax import plugins
from bbjax.config.keys import SPLITS, DataSettings, Settings
from bbjax.datasets.apebench import APEBench, Scenario
from bbjax.datasets.balls import metrics as ball_metrics
from bbjax.datasets.balls.simulation import Balls, simulate
from bbjax.datasets.balls.suite import TESTS, WORLDS, Blend
from bbjax.datasets.base import Dataset
from bbjax.datasets.digits.simulation import Digits
from bbjax.datasets.io.preparing import Preparation
from bbjax.datasets.io.reader import Arrays, Origin, open_videos
from bbjax.datasets.io.stored import Request
from bbjax.datasets.manifest import Manifest
from bbjax.datasets.rain.simulation import Rain
from bbjax.datasets.recordings import IN_MEMORY, Recordings
from bbjax.datasets.scaling import Scale
from bbjax.datasets.simulated import DATA_FLAG, Simulated
from bbjax.datasets.splits import Spans, assign
from bbjax.datasets.trajectories import Trajectories, are_fields
from bbjax.datasets.world import World
from bbjax.errors import UserError, require
from bbjax.metrics.base import MetricSet

__all__ = ["TESTS", "Simulated", "simulate"]

BUILT_IN: dict[str, type[World]] = {
    "tfds": Balls,
    "simulate": Balls,
    **WORLDS,
    "blend": Blend,
    "rain": Rain,
    "digits": Digits,
    "apebench": APEBench,
}


def world_class(source: str) -> type[World]:
    """A bundled world, or `module:Class` from the Python path or the current folder."""
    found = BUILT_IN.get(source)
    if found is None:
        require(":" in source, f"data.source must be {', '.join(BUILT_IN)} or module:Class")
        found = plugins.find("world", source)
    if not (isinstance(found, type) and issubclass(found, World)):
        raise UserError(f"{source!r} is not a subclass of bbjax.World")
    return found


def default_options(source: str) -> dict[str, Any]:
    """The `data.*` config keys that a world adds, with their defaults."""
    options = {field.name: field.default for field in dataclasses.fields(world_class(source))}
    taken = [field.name for field in dataclasses.fields(DataSettings) if field.name in options]
    require(not taken, f"{source} has a field {', '.join(taken)}, which is a data.* key already")
    return options


def build_world(data: DataSettings) -> World:
    keys, kind = default_options(data.source), world_class(data.source)
    require(kind.takes_test_path or not data.test_path, "data.test_path needs a data.path")
    return kind(**{k: v for k, v in data.options.items() if k in keys})


def read_data(
    data: DataSettings,
    arrays: Arrays | None = None,
    trained_on: Manifest | None = None,
    scale: Scale | None = None,
) -> Trajectories:
    """The arrays, or else the files of the `data.*` paths, read as those keys say.

    A field keeps the `scale` of a model if one is given, and else gets its own once it is split.
    """
    require(
        arrays is not None or not data.path.startswith(IN_MEMORY),
        "this run was given arrays in Python: give them again, as `data`",
    )
    origins: dict[str, Origin] = {"": data.path if arrays is None else arrays}
    origins |= {s: path for s in SPLITS[1:] if (path := getattr(data, f"{s}_path"))}
    prepare = Preparation(data.resize, data.every, data.grey)
    variables = scale.variables if scale else ()
    opened = open_videos(
        origins,
        data.layout,
        Request(data.key, DATA_FLAG, preparation=prepare, variables=variables, cut=True),
    )
    if scale or _scale_to_fit(data, opened.is_field):
        return opened.as_field(scale, trained_on)
    return opened.scaled(opened.range_for(data.range, DATA_FLAG, trained_on), DATA_FLAG)


def _scale_to_fit(data: DataSettings, is_field: bool) -> str:
    if data.scale == "none" or data.range:
        return ""
    return data.scale or "auto" * is_field


def open_source(
    settings: Settings, videos: Trajectories | None = None, spans: Spans | None = None
) -> Dataset:
    """A user's videos, which may have been read and split already, or else the config's world."""
    data = settings.data
    if not data.path:
        world = build_world(data)
        return Scenario(data, world) if isinstance(world, APEBench) else Simulated(data, world)
    videos = videos or read_data(data)
    if spans is None:
        settings.require_frames(int(videos.lengths.max()))
        spans = assign(videos.items, settings.clip_frames, (data.validation_share, data.test_share))
    fit = "" if videos.scale else _scale_to_fit(data, are_fields(videos.items, videos.has_gaps))
    return Recordings(data, videos, spans, settings.eval.clip_frames, recognise, fit)


def recognise(truth: np.ndarray, balls: bool | None = None) -> MetricSet:
    """The measures of the world that true videos show, or are said to show; else none."""
    return ball_metrics.seen_in(truth, balls)
