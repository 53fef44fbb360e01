"""Names of the first release that took balls for granted. Only their old import paths lead here."""

import dataclasses
from typing import Any

import numpy as np

from bbjax import worlds
from bbjax.config import keys
from bbjax.config.keys import Settings
from bbjax.data.measures import Measures, Scores
from bbjax.data.videos import Videos
from bbjax.evaluation import pixels
from bbjax.worlds.balls.dynamics import Box
from bbjax.worlds.balls.measures import BallMeasures
from bbjax.worlds.balls.simulation import Clips

World = Box
LONG_LAG = pixels.LONG_LAG


def DataSettings(**values: Any) -> keys.DataSettings:
    return keys.DataSettings.from_dict(dataclasses.asdict(Box()) | values)


def load_split(settings: Settings, split: str, limit: int = 0) -> Videos:
    return worlds.open_source(settings).split(split, limit)


def load_clips(data: keys.DataSettings, split: str, limit: int = 0) -> Clips:
    videos = worlds.Simulated(data, worlds.build_world(data)).split(split, limit)
    return Clips(videos.items[0].array, **videos.states)


def liveliness(frames: np.ndarray, balls: int | None) -> Scores:
    measures = Measures() if balls is None else BallMeasures(balls, 0, frames.shape[2])
    return pixels.liveliness(frames) | measures.stretch(frames)
