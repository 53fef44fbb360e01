"""Runs a study, or lists its runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from bbjax.api.configs import CONFIG_DIR, call_config, load_settings
from bbjax.errors import require
from bbjax.files import local_path
from bbjax.report.cells import Table
from bbjax.studies.plan import Planned, plan
from bbjax.studies.runner import run_all, schedule
from bbjax.studies.summary import write_study_report


class Outcome(NamedTuple):
    """The chosen runs' names, why some failed, and the report or, in a dry run, the schedule."""

    runs: list[str]
    failures: dict[str, str]
    report: Path | None = None
    schedule: Table | None = None


def read_study(spec: str, overrides: Mapping[str, Any]) -> tuple[str, list[Planned]]:
    """The name and the runs of `name[:variant]` or `file.py[:variant]`."""
    experiments, name, path = call_config(spec, CONFIG_DIR / "studies")
    return name, plan(experiments, path, overrides, load_settings)


def study(
    config: str,
    workdir: str | Path | None,
    overrides: Mapping[str, Any] | None,
    index: int | None,
    dry_run: bool,
) -> Outcome:
    name, runs = read_study(config, overrides or {})
    folder = local_path(workdir or Path("runs", name.replace(":", "-")))
    require(not folder.is_file(), f"the workdir {folder} is a file")
    chosen = dict(enumerate(runs))
    if index is not None:
        require(index in chosen, f"--index must be from 0 to {len(runs) - 1}")
        chosen = {index: runs[index]}
    names = [run.name for run in chosen.values()]
    if dry_run:
        return Outcome(names, {}, schedule=schedule(chosen, folder))
    failures = run_all(list(chosen.values()), folder)
    if index is not None or len(failures) == len(runs):
        return Outcome(names, failures)
    return Outcome(names, failures, write_study_report(name, runs, failures, folder))
