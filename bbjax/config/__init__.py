"""The config keys and their checks, and the reading of config files."""

from bbjax.lazy import lazy_names

# Everything imports `config.keys`, while reading a config imports the models and the worlds.
__getattr__ = lazy_names(
    __name__,
    base=("base_config", "small_frames"),
    reading=(
        *("CONFIG_DIR", "bundled_configs", "call_config", "load_settings", "read_config"),
        "with_overrides",
    ),
)
