"""The keys that other keys leave without effect."""

from bbjax.config.keys import SPLITS, Settings

_OF_SIMULATION = ("source", "cache_dir", "size", "frames", *(f"{s}_videos" for s in SPLITS))
_OF_READING = ("layout", "key", "range")
_OF_RECORDINGS = ("scale", "resize", "every", "grey", "validation_share", "test_share")
_OF_FIELDS = ("missing", "units", "zr", "inputs", "periodic")


def idle_keys(settings: Settings) -> dict[str, str]:
    """Each such key, with the words for why."""
    data, train, model = settings.data, settings.train, settings.model
    simulated = [f"data.{name}" for name in (*_OF_SIMULATION, *data.options)]
    of_files = (_OF_RECORDINGS + _OF_READING + _OF_FIELDS) * (not data.test_path)
    cycled = ["train.warmup_steps", "train.decay_fraction"]
    of_optimizer = [*cycled, "train.learning_rate", "train.schedule", "train.weight_decay"]
    rules = [
        (data.path, [*simulated, "train.clip_start"], "beside data.path"),
        (data.path and not data.noise, ["data.seed"], "beside data.path"),
        (not data.path, [f"data.{name}" for name in of_files], "without data.path"),
        (data.validation_path, ["data.validation_share"], "beside data.validation_path"),
        (data.test_path, ["data.test_share"], "beside data.test_path"),
        (train.regime in ("forced", "blind"), ["train.level_steps"], f"when {train.regime}"),
        (train.optimizer == "custom", of_optimizer, "beside an optimizer of your own"),
        (train.schedule == "one_cycle", cycled, "in one cycle"),
        (train.regime != "curriculum", ["train.placement"], "without a curriculum"),
        (not settings.eval.long_videos, ["eval.long_steps"], "with no eval.long_videos"),
        (model.get("kernels") == (), ["model.patch"], "on dense cells"),
        (model.get("readout"), ["model.open_gates"], "beside model.readout"),
    ]
    return {key: reason for idle, keys, reason in rules if idle for key in keys}
