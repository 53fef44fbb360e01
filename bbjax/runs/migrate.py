"""Brings what an earlier bbjax stored into today's form, going by the keys that it has or lacks."""

from typing import Any

from bbjax.runs import migrate_scores

Stored = dict[str, Any]

# What a model's config meant by lacking a key. Other keys that it lacks take their defaults.
_AUTHORS_RECIPE = {
    "open_gates": False,
    "gate_lift": 0.0,
    "absolute": 0.0,
    "transport": 0.0,
    "loss_power": 1.0,
}
_ABSENT = {
    "stacked": _AUTHORS_RECIPE,
    "encoder_decoder": _AUTHORS_RECIPE,
    "pgn": {"loss_power": 1.0},
    "emulator": {"half_steps": False},
}
# Keys that no longer exist, by section. None of them changed what a run learnt.
_DROPPED = {"train": ("feed", "spectral", "graphs", "unroll", "pad_channels", "fold_pixels")}
# What the config `nowcast` set otherwise while its model was `flow`.
_NOWCAST_KEYS = {
    "data": ("source", "frames", "train_videos", "validation_videos", "test_videos"),
    "train": ("context", "learning_rate", "decay_fraction", "average", "validation_videos"),
    "eval": ("context",),
}


def config_name(stored: Stored, name: str) -> str:
    """The name that a bundled config has now, for a run with this `model` section."""
    was_worlds = stored["name"] == "steady_memory" and name.partition(":")[0] == "steady_worlds"
    return name.replace("worlds", "memory") if was_worlds else name


def resumed(stored: Stored, given: Stored) -> Stored:
    """The settings with which the command that began a run goes on with it."""
    if (stored["model"]["name"], given["model"]["name"]) != ("flow", "nowcast"):
        return given
    kept = {s: given[s] | {k: stored[s][k] for k in keys} for s, keys in _NOWCAST_KEYS.items()}
    return given | kept | {"model": stored["model"]}


def config(stored: Stored) -> Stored:
    """For `config.json`, an export's config, and the `config` of results or a study's record."""
    values = dict(stored)
    for section, keys in _DROPPED.items():
        if values.get(section):
            values[section] = {k: v for k, v in values[section].items() if k not in keys}
    if model := values.get("model"):  # The results of a plain function have none.
        values["model"] = _ABSENT.get(model["name"], {}) | model
    if "scale" in values and "videos" in values and "grid" not in values:
        # Variables were read with y down the rows. A bare array's channels had these names.
        is_array = values["scale"][0]["name"] in ("value", "channel 1")
        values["grid"] = {"rows": "" if is_array else "y"}
    return values


def results(stored: Stored) -> Stored:
    """For `results.json`, and a study's record of it."""
    stored = migrate_scores.results(stored)
    return stored | ({"config": config(stored["config"])} if "config" in stored else {})
