"""What a config file starts from: every key, at its default or at a variant's value."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from bbjax import models
from bbjax.config.keys import DataSettings, Settings
from bbjax.datasets import open as worlds
from bbjax.errors import require
from bbjax.plugins import name_of

_VARIANTS: dict[str, dict[str, Any]] = {
    "": {},
    "smoke": {
        "data": {"train_videos": 16, "validation_videos": 4, "test_videos": 4},
        "train": {
            "steps": 12,
            "batch_size": 2,
            "level_steps": 1,
            "validation_videos": 4,
            "log_every": 2,
            "checkpoint_every": 6,
        },
        "eval": {"window_stride": 14, "long_videos": 2, "long_steps": 40},
    },
    "quick": {
        "train": {"validation_videos": 16, "clip_start": "random"},
        "eval": {"videos": 96, "window_stride": 7, "long_videos": 8, "long_steps": 200},
    },
}


def base_config(model: str | type, variant: str = "", **sections: Mapping[str, Any]) -> ConfigDict:
    """A locked config that holds every key, for a config file to adjust.

    Args:
        model: A bundled model, such as `steady`; or your own, as a class or as `module:Class`.
        variant: "", "smoke" or "quick". It shrinks the data and the scoring, not the model.
        **sections: The config's `data`, `train` or `eval` values, set before the variant's. With a
            `World` of your own as the `source` in `data`, its fields become `data.*` keys.
    """
    require(
        variant in _VARIANTS,
        f"unknown variant {variant!r}; use smoke or quick, or cpu if the config has one",
    )
    name, data = name_of(model), dict(sections.get("data", {}))
    source = name_of(data.pop("source", DataSettings.source))
    defaults = Settings(
        model={"name": name, **models.default_options(name)},
        data=DataSettings(source, options=worlds.default_options(source)),
    )
    config = ConfigDict(defaults.to_dict()).lock()
    follow_protocol(config, source)
    config.update(sections | {"data": data})
    config.update(_VARIANTS[variant])
    return config


def follow_protocol(config: ConfigDict, source: str, old: str = DataSettings.source) -> None:
    """Takes back the keys that the `old` dataset fixes, and sets those that the new one does."""
    usual = Settings({}).flat()
    left, entered = (worlds.world_class(name).fixed_keys for name in (old, source))
    for key in {**left, **entered}:
        section, name = key.split(".")
        value = config[section].get(name, usual[key])
        value = usual[key] if value == left.get(key) else value
        is_own_count = name.endswith("_videos") and value != usual[key]  # A variant's, say.
        config[section][name] = value if is_own_count else entered.get(key, value)
    fit_frames(config, source)


def fit_frames(config: ConfigDict, source: str) -> None:
    """A benchmark's videos have its own length, unless the config's clips are longer."""
    if frames := worlds.world_class(source).fixed_keys.get("data.frames"):
        clips = Settings.from_dict(config.to_dict() | {"data": {"path": "any"}}).clip_frames
        config.data.frames = max(frames, *clips)
