"""A study's config, as the list of its runs."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bbjax.api.configs import CONFIG_DIR, call_config, load_settings
from bbjax.config.keys import Settings
from bbjax.errors import UserError, require

STUDY_DIR = CONFIG_DIR / "studies"
_KEYS = ("name", "config", "overrides", "seeds", "groups", "inspect", "model")


@dataclasses.dataclass(frozen=True)
class Planned:
    """One run of a study.

    Attributes:
        name: Its folder: the arm's name, and the seed if the arm has several.
        arm: What it shares with the runs that differ only in their seed.
        config: As for `bbjax train`.
        overrides: Config keys, with their values.
        groups: The panels of the report in which it is compared.
        inspect: Whether to look at its hidden states.
        model: Trained weights to score, in place of training.
    """

    name: str
    arm: str
    config: str
    overrides: dict[str, Any]
    groups: tuple[str, ...]
    inspect: bool
    model: str = ""

    @functools.cached_property
    def settings(self) -> Settings:
        return load_settings(self.config, self.overrides)


def read_study(spec: str, overrides: Mapping[str, Any]) -> tuple[str, list[Planned]]:
    """The name and the runs of `name[:variant]` or `file.py[:variant]`; overrides go to all."""
    arms, name, path = call_config(spec, STUDY_DIR)
    require(
        isinstance(arms, list) and arms and all(isinstance(arm, dict) for arm in arms),
        f"{path} is not a study: its get_config must return a list of dicts, one for each arm",
    )
    runs = [run for arm in arms for run in _runs_of(arm, overrides, path.parent)]
    names = [run.name.lower() for run in runs]  # Some disks ignore case.
    for run in runs:
        require(names.count(run.name.lower()) == 1, f"the study has two runs named {run.name!r}")
        try:
            _ = run.settings
        except UserError as error:
            raise UserError(f"run {run.name}: {error}") from error
    return name, runs


def variant_of(variant: str, **choices: Any) -> Any:
    """For a study's config: the choice named `variant`, or `full` if there is none."""
    require(
        (variant or "full") in choices,
        f"unknown variant {variant!r}; use {' or '.join(c for c in choices if c != 'full')}",
    )
    return choices[variant or "full"]


def _runs_of(arm: dict[str, Any], common: Mapping[str, Any], folder: Path) -> list[Planned]:
    unknown = sorted(map(str, set(arm) - set(_KEYS)))
    require(not unknown, f"an arm takes {', '.join(_KEYS)}, not {', '.join(unknown)}")
    name, config = str(arm.get("name", "")), str(arm.get("config", ""))
    require(
        re.fullmatch(r"\w[\w.=+-]{0,99}", name) and name != "report",
        f"an arm's name becomes a folder: use letters, digits and _.=+- only, not {name!r}",
    )
    own = {key: str(value) for key, value in arm.get("overrides", {}).items()}
    seeds, groups = arm.get("seeds", [own.get("seed", 0)]), arm.get("groups", ())
    for key, value in (("seeds", seeds), ("groups", groups)):
        require(isinstance(value, list | tuple | range), f"{name}: {key} must be a list")
    require(seeds, f"{name}: seeds is empty")
    require(len(seeds) == 1 or "seed" not in common, f"{name} sets its own seeds")
    require(not (arm.get("model") and arm.get("inspect")), f"{name}: inspect needs a trained run")
    if ".py" in config and not Path(config).is_absolute():
        config = str(folder.absolute() / config)
    return [
        Planned(
            f"{name}-seed{seed}" if len(seeds) > 1 else name,
            name,
            config,
            {**own, **({"seed": str(seed)} if "seeds" in arm else {}), **common},
            tuple(map(str, groups)),
            bool(arm.get("inspect")),
            str(arm.get("model", "")),
        )
        for seed in seeds
    ]
