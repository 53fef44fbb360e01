"""What a config file starts from: every key, at its default or at a variant's value."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from bbjax import models
from bbjax.config.keys import DataSettings, Settings
from bbjax.datasets import catalog
from bbjax.errors import require
from bbjax.models.next_frame import NextFrame
from bbjax.models.own_network import OwnNetwork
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
        model: A bundled model, such as `steady`; what `next_frame` gives; or your own, as a
            class or as `module:Class`.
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
    kind = model if isinstance(model, type) and issubclass(model, OwnNetwork) else None
    options = {"name": "next_frame" if kind else name, **models.default_options(kind or name)}
    defaults = Settings(
        model=options,
        data=DataSettings(source, options=catalog.default_options(source)),
    )
    config = ConfigDict(defaults.to_dict()).lock()
    if issubclass(kind or models.model_class(name), NextFrame):
        _one_step_recipe(config, variant)
    follow_protocol(config, source)
    config.update(sections | {"data": data})
    config.update(_VARIANTS[variant])
    return config


def _one_step_recipe(config: ConfigDict, variant: str) -> None:
    """All networks inside `next_frame` train alike, so that their scores can be compared."""
    steps, batch_size = (5000, 1) if variant else (20_000, 4)
    config.train.update(steps=steps, batch_size=batch_size, horizon=1, regime="blind")
    config.train.update(optimizer="soap", learning_rate=0.004, warmup_steps=50, decay_fraction=0.8)
    config.train.update(clip_norm=1.0, average=0.99, by_change=True, log_every=100)
    config.train.update(validation_videos=16, context=config.model.get_ref("window"))
    config.train.checkpoint_every = (config.train.get_ref("steps") + 4) // 5
    config.eval.update(context=config.model.get_oneway_ref("window"), long_videos=4, long_steps=200)
    config.name = config.model.get("network", "").replace(":", ".").rpartition(".")[2]


def follow_protocol(config: ConfigDict, source: str, old: str = DataSettings.source) -> None:
    """Takes back the keys that the `old` dataset fixes, and sets those that the new one does."""
    usual = Settings({}).flat()
    left, entered = (catalog.world_class(name).fixed_keys for name in (old, source))
    for key in {**left, **entered}:
        section, name = key.split(".")
        value = config[section].get(name, usual[key])
        value = usual[key] if value == left.get(key) else value
        is_own_count = name.endswith("_videos") and value != usual[key]  # A variant's, say.
        config[section][name] = value if is_own_count else entered.get(key, value)
    fit_frames(config, source)


def fit_frames(config: ConfigDict, source: str) -> None:
    """A benchmark's videos have its own length, unless the config's clips are longer."""
    if frames := catalog.world_class(source).fixed_keys.get("data.frames"):
        clips = Settings.from_dict(config.to_dict() | {"data": {"path": "any"}}).clip_frames
        config.data.frames = max(frames, *clips)
