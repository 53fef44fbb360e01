"""A study's config, as the list of its runs."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bbjax.config.keys import Settings
from bbjax.errors import UserError, require

Load = Callable[[str, Mapping[str, Any]], Settings]

_KEYS = ("name", "config", "overrides", "seeds", "groups", "inspect", "model")


@dataclasses.dataclass(frozen=True)
class Planned:
    """One run of a study.

    Attributes:
        name: Its folder: the experiment's name, and the seed if that has several.
        experiment: The name that runs which differ only in their seed share. Records call it `arm`.
        config: As for `bbjax train`.
        overrides: Config keys, with their values.
        settings: The config with those overrides.
        groups: The panels of the report in which it is compared.
        inspect: Whether to look at its hidden states.
        model: Trained weights to score, in place of training.
    """

    name: str
    experiment: str
    config: str
    overrides: dict[str, Any]
    settings: Settings
    groups: tuple[str, ...]
    inspect: bool
    model: str = ""


def plan(experiments: Any, path: Path, overrides: Mapping[str, Any], load: Load) -> list[Planned]:
    """The runs of what the file at `path` returned. The overrides go to all of them."""
    require(
        isinstance(experiments, list) and {isinstance(e, dict) for e in experiments} == {True},
        f"{path} is not a study: its get_config must return a list of dicts, one per experiment",
    )
    runs = [run for one in experiments for run in _runs_of(one, overrides, path.parent, load)]
    names = [run.name.lower() for run in runs]  # Some disks ignore case.
    for run in runs:
        require(names.count(run.name.lower()) == 1, f"the study has two runs named {run.name!r}")
    return runs


def variant_of(variant: str, **choices: Any) -> Any:
    """For a study's config: the choice named `variant`, or `full` if there is none."""
    require(
        (variant or "full") in choices,
        f"unknown variant {variant!r}; use {' or '.join(c for c in choices if c != 'full')}",
    )
    return choices[variant or "full"]


def _runs_of(
    experiment: dict[str, Any], common: Mapping[str, Any], folder: Path, load: Load
) -> Iterator[Planned]:
    unknown = sorted(map(str, set(experiment) - set(_KEYS)))
    require(not unknown, f"an experiment takes {', '.join(_KEYS)}, not {', '.join(unknown)}")
    name, config, model = (str(experiment.get(key, "")) for key in ("name", "config", "model"))
    require(
        re.fullmatch(r"\w[\w.=+-]{0,99}", name) and name != "report",
        f"an experiment's name becomes a folder: use letters, digits and _.=+- only, not {name!r}",
    )
    own = {key: str(value) for key, value in experiment.get("overrides", {}).items()}
    seeds, groups = experiment.get("seeds", [own.get("seed", 0)]), experiment.get("groups", ())
    inspect = bool(experiment.get("inspect"))
    for key, value in (("seeds", seeds), ("groups", groups)):
        require(isinstance(value, list | tuple | range), f"{name}: {key} must be a list")
    require(seeds, f"{name}: seeds is empty")
    require(len(seeds) == 1 or "seed" not in common, f"{name} sets its own seeds")
    require(not (model and inspect), f"{name}: inspect needs a trained run")
    if ".py" in config and not Path(config).is_absolute():
        config = str(folder.absolute() / config)
    for seed in seeds:
        run = f"{name}-seed{seed}" if len(seeds) > 1 else name
        overrides = {**own, **({"seed": str(seed)} if "seeds" in experiment else {}), **common}
        try:
            settings = load(config, overrides)
        except UserError as error:
            raise UserError(f"run {run}: {error}") from error
        yield Planned(
            run, name, config, overrides, settings, tuple(map(str, groups)), inspect, model
        )
