"""Config files, their variants and command-line overrides: text in, `Settings` out."""

import ast
import dataclasses
import difflib
import math
import os
import runpy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from bbjax.errors import UserError, require
from bbjax.models.registry import default_options
from bbjax.settings import Settings

_PACKAGE = Path(__file__).parent
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIG_DIR = (_PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent) / "configs"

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


def base_config(model: str, variant: str = "", **sections: Mapping[str, Any]) -> ConfigDict:
    """A locked config that holds every key, for a config file to adjust.

    Args:
        model: A bundled model, such as `steady`, or `module:Class` for your own.
        variant: "", "smoke" or "quick". It shrinks the data and the scoring, not the model.
        **sections: The recipe's `data`, `train` or `eval` values, set before the variant's.
    """
    require(variant in _VARIANTS, f"unknown variant {variant!r}; use smoke or quick")
    defaults = Settings(model={"name": model, **default_options(model)})
    config = ConfigDict(dataclasses.asdict(defaults)).lock()
    config.update(sections)
    config.update(_VARIANTS[variant])
    return config


def small_frames(variant: str = "") -> dict[str, int]:
    """The `data` on which RTRBM, DTSBN and PGN were published; every smoke run shares one set."""
    counts = {"train_videos": 4000, "validation_videos": 200, "test_videos": 200}
    return {} if variant == "smoke" else {"size": 30, "frames": 100, **counts}


def bundled_configs(folder: Path = CONFIG_DIR) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.py"))


def read_config(spec: str) -> ConfigDict:
    """Runs `name[:variant]` or `file.py[:variant]`."""
    return call_config(spec)[0]


def load_settings(spec: str, overrides: Mapping[str, str] | None = None) -> Settings:
    """Reads a config, and applies overrides given as text."""
    config, name, path = call_config(spec)
    require(not isinstance(config, list), f"{path} is a study: run it with bbjax study")
    values = config.to_dict()
    return with_overrides(values | {"name": values["name"] or name}, overrides or {})


def call_config(spec: str, bundled: Path = CONFIG_DIR) -> tuple[Any, str, Path]:
    """What a file's `get_config` returns, the name of that variant, and the file."""
    source, colon, variant = spec.rpartition(":")
    if not colon or variant.endswith(".py"):
        source, variant = spec, ""
    names = bundled_configs(bundled)
    path = bundled / f"{source}.py" if source in names else Path(source)
    require(
        path.is_file() and path.suffix == ".py",
        f"no config {source!r}: give a .py file or one of {', '.join(names)}",
    )
    if path.parent.resolve() != bundled.resolve():
        sys.path.append(str(path.parent.resolve()))  # So that it finds a model beside it.
    get_config = runpy.run_path(str(path)).get("get_config")
    if get_config is None:
        raise UserError(f"{path} does not define get_config(variant)")
    if variant:
        return get_config(variant), f"{path.stem}:{variant}", path
    return get_config(), path.stem, path


def with_overrides(values: dict[str, Any], overrides: Mapping[str, str]) -> Settings:
    """Sets dotted keys in nested dicts from text, which must suit the type already there."""
    for key, text in overrides.items():
        *parents, leaf = key.split(".")
        section = values.get(".".join(parents)) if parents else values
        if not isinstance(section, dict) or isinstance(section.get(leaf, {}), dict):
            raise _unknown_key(key, values)
        section[leaf] = _parse(key, text, section[leaf])
    if values["data"]["path"]:
        values["data"]["path"] = os.path.abspath(os.path.expanduser(values["data"]["path"]))
    return Settings.from_dict(values)


def _unknown_key(key: str, values: dict[str, Any]) -> UserError:
    keys = [name for name, value in values.items() if not isinstance(value, dict)]
    keys += [f"{name}.{k}" for name, v in values.items() if isinstance(v, dict) for k in v]
    close = difflib.get_close_matches(key, keys, n=1)
    return UserError(f"no config key {key!r}" + (f"; did you mean {close[0]}?" if close else ""))


def _parse(key: str, text: str, current: Any) -> Any:
    try:
        if isinstance(current, bool):
            return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
        if isinstance(current, int):
            return int(text)
        if isinstance(current, float):
            require(math.isfinite(float(text)), "not finite")
            return float(text)
        if isinstance(current, tuple):
            items = ast.literal_eval(f"[{text.strip().strip('()[]')}]")
            kind = type(current[0]) if current else int
            require(all(isinstance(item, (kind, int)) for item in items), "wrong type")
            return tuple(items)
    except (KeyError, ValueError, SyntaxError):
        raise UserError(f"{key} takes a value like {current!r}, not {text!r}") from None
    return text
