"""A study's one report."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from bbjax.report.page import Parts, Picture, write_page
from bbjax.runs.folder import Run
from bbjax.studies import comparisons
from bbjax.studies.plan import Planned
from bbjax.studies.records import record_of

_MOST_FEATURED = 8


def write_study_report(
    name: str, planned: Sequence[Planned], failures: Mapping[str, str], folder: Path
) -> Path:
    done = [run for run in planned if run.name not in failures]
    runs = {run.name: Run(folder / run.name) for run in done}
    records = {run.name: record_of(run, runs[run.name]) for run in done}
    lead: Parts = {"budgets": comparisons.budget_table(records)}
    if any(run.name != run.arm for run in done):
        lead["seeds"] = comparisons.seed_table(records)
        note = "One line for each seed. Bands show the standard error over videos."
        lead["seed_curves"] = Picture("", comparisons.seed_figure(records), note, True)
    if grouped := {name: record for name, record in records.items() if record["groups"]}:
        lead["groups"] = comparisons.group_table(grouped)
        lead["group_losses"] = Picture("", comparisons.group_figure(grouped), by_panel=True)
    warnings = [f"{run} failed: {reason}" for run, reason in failures.items()]
    return write_page(name, runs, _featured(done), lead, warnings, folder / "report")


def _featured(runs: Sequence[Planned]) -> list[str]:
    """Each arm's first seed or, if those are many, each config's first run."""
    for key in ("arm", "config"):
        chosen: dict[str, str] = {}
        for run in runs:
            chosen.setdefault(getattr(run, key), run.name)
        if len(chosen) <= _MOST_FEATURED:
            break
    return list(chosen.values())[:_MOST_FEATURED]
