"""`bbjax study`."""

import argparse
from pathlib import Path

from bbjax.errors import UserError, require
from bbjax.machine import configure_libraries, hardware
from bbjax.report.tables import Table, as_text
from bbjax.runs import Run
from bbjax.studies.estimate import seconds_left
from bbjax.studies.page import write_study_report
from bbjax.studies.plan import Planned, read_study
from bbjax.studies.runner import commands_left, run_all
from bbjax.training.progress import duration


def run(flags: argparse.Namespace) -> None:
    configure_libraries()
    name, runs = read_study(flags.config, flags.overrides)
    folder = Path(flags.workdir or Path("runs", name.replace(":", "-"))).expanduser()
    require(not folder.is_file(), f"the workdir {folder} is a file")
    chosen = dict(enumerate(runs))
    if flags.index is not None:
        require(flags.index in chosen, f"--index must be from 0 to {len(runs) - 1}")
        chosen = {flags.index: runs[flags.index]}
    if flags.dry_run:
        print(as_text(_schedule(chosen, folder)))
        return
    failures = run_all(list(chosen.values()), folder)
    if flags.index is None and len(failures) < len(runs):
        print(f"Report: {write_study_report(name, runs, failures, folder)}")
    require(not failures, f"{len(failures)} of {len(chosen)} runs failed: {', '.join(failures)}")


def _schedule(runs: dict[int, Planned], folder: Path) -> Table:
    rows, total = [], 0.0
    for index, planned in runs.items():
        run, settings, seconds = Run(folder / planned.name), planned.settings, 0.0
        try:
            state = "finished"
            if commands_left(planned, run):
                state, seconds = "started" if run.rows() else "new", seconds_left(settings, run)
        except UserError as error:
            state = f"cannot run: {error}"
        total += seconds
        steps = f"{settings.train.steps:,}"
        rows.append([str(index), planned.name, settings.name, steps, duration(seconds), state])
    note = f"About {duration(total)} of training on {hardware()}, and then scoring; a rough figure."
    return Table("Runs", ["index", "run", "config", "steps", "time left", "state"], rows, note)
