"""The stages of a run: stretches of steps with other clips, another loss or another rate."""

from typing import NamedTuple

from bbjax.config.keys import Settings
from bbjax.errors import require

# The others would change the optimiser's state, or what holds for the run as a whole.
_TRAIN_KEYS = (
    *("batch_size", "context", "horizon", "regime", "level_steps", "placement", "augment"),
    *("learning_rate", "decay_fraction", "symmetric", "crop"),
)
_FIXED_KEYS = (
    *("model.name", "data.source", "data.path", "data.layout", "data.key", "data.range"),
    *("data.scale", "data.resize", "data.every", "data.grey"),
)


class Stage(NamedTuple):
    """The settings that hold from update `start` up to update `end`."""

    start: int
    end: int
    settings: Settings


def stages_of(settings: Settings) -> list[Stage]:
    """Each of `train.stages` in turn, then the config itself, as far as `train.steps` reaches."""
    stages, start, last = [], 0, settings.train.steps
    for stage in settings.train.stages:
        changes, values = dict(stage), settings.to_dict()
        end, values["train"]["stages"] = min(last, start + changes.pop("steps")), ()
        if "train.decay_fraction" in changes:  # It ends as a run of this length would.
            values["train"]["steps"] = max(1, end)
        for key, value in changes.items():
            section, _, name = key.partition(".")
            allowed = {"data": values["data"], "model": values["model"], "train": _TRAIN_KEYS}
            settable = name in allowed.get(section, ()) and key not in _FIXED_KEYS
            require(settable, f"a stage cannot set {key}")
            values[section][name] = value
        stages.append(Stage(start, end, Settings.from_dict(values)))
        start = end
    return [stage for stage in (*stages, Stage(start, last, settings)) if stage.start < stage.end]


def frames_left(settings: Settings, step: int = 0) -> int:
    """How many frames a run learns from after so many steps."""
    return sum(
        max(0, end - max(start, step)) * stage.train.batch_size * stage.train.clip_frames
        for start, end, stage in stages_of(settings)
    )
