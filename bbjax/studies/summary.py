"""A study's one report."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from bbjax.report.page import Parts, Picture, write_page
from bbjax.report.seeds import seed_table
from bbjax.runs.folder import Run
from bbjax.studies import comparisons
from bbjax.studies.plan import Planned
from bbjax.studies.records import Record, by_experiment, record_of

log = logging.getLogger(__name__)

_MOST_FEATURED = 8


def write_study_report(
    name: str, planned: Sequence[Planned], failures: Mapping[str, str], folder: Path
) -> Path:
    """Runs whose errors are in another unit than the first's get a page of their own."""
    pages: dict[str, dict[str, Record]] = {}
    for run in (run for run in planned if run.name not in failures):
        record = record_of(run, Run(folder / run.name))
        pages.setdefault(record["declared"]["headline"][0], {})[run.name] = record
    first, *others = pages.values()
    for records in others:
        place = folder / "report" / next(iter(records))
        log.info("Report: %s", _page(name, planned, records, {}, folder, place))
    return _page(name, planned, first, failures, folder, folder / "report")


def _page(
    name: str,
    planned: Sequence[Planned],
    records: Mapping[str, Record],
    failures: Mapping[str, str],
    folder: Path,
    place: Path,
) -> Path:
    done = [run for run in planned if run.name in records]
    runs = {run.name: Run(folder / run.name) for run in done}
    lead: Parts = {"budgets": comparisons.budget_table(records)}
    if all(run.settings.train.minutes for run in done):
        lead["by_time"] = Picture("", comparisons.time_figure(records), by_panel=True)
    if any(run.name != run.experiment for run in done):
        lead["seeds"] = seed_table(by_experiment(records.values()))
        note = "One line for each seed. Bands show the standard error."
        lead["seed_curves"] = Picture("", comparisons.seed_figure(records), note, True)
    if grouped := {name: record for name, record in records.items() if record["groups"]}:
        lead["groups"] = comparisons.group_table(grouped)
        lead["group_losses"] = Picture("", comparisons.group_figure(grouped), by_panel=True)
    warnings = [f"{run} failed: {reason}" for run, reason in failures.items()]
    return write_page(name, runs, _featured(done), lead, warnings, place)


def _featured(runs: Sequence[Planned]) -> list[str]:
    """Each variant's first seed or, if those are many, each config's first run."""
    for key in ("experiment", "config"):
        chosen: dict[str, str] = {}
        for run in runs:
            chosen.setdefault(getattr(run, key), run.name)
        if len(chosen) <= _MOST_FEATURED:
            break
    return list(chosen.values())[:_MOST_FEATURED]
