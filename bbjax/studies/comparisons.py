"""The tables and figures that compare a study's runs: across seeds, and within groups."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from bbjax.config.keys import Settings
from bbjax.report import colours, figures, tables
from bbjax.report.cells import Table, number
from bbjax.report.findings import beats_persistence
from bbjax.runs.folder import VALIDATED
from bbjax.studies.records import Record, by_experiment
from bbjax.training.stages import frames_left

Records = Mapping[str, Record]


def stuck(record: Record) -> str:
    if record["stuck_on_black"]:
        return "yes"
    return "for a time" if any(row.get("stuck_on_black") for row in record["log"]) else "no"


def budget_table(records: Records) -> Table:
    rows = []
    for experiment, runs in by_experiment(records.values()).items():
        settings, steps = Settings.from_dict(runs[0]["config"]), runs[0]["steps"]
        train, minutes = settings.train, float(np.mean([r["wall_seconds"] or 0 for r in runs])) / 60
        rows.append(
            [
                experiment,
                number(runs[0]["parameters"], ","),
                train.regime,
                number(train.learning_rate, "g"),
                f"{train.batch_size} x ({train.context} + {train.horizon})",
                number(steps, ","),
                number(frames_left(settings) - frames_left(settings, steps), ","),
                number(minutes, ".0f" if minutes >= 10 else ".1f"),
            ]
        )
    header = ["", "parameters", "regime", "rate", "batch x clip", "steps", "frames seen", "minutes"]
    return Table("What each run had", header, rows)


def seed_figure(records: Records) -> Figure:
    """Every seed's error by step, in its variant's colour."""
    declared, head = tables.declared_by(records), tables.leads_of(next(iter(records.values())))[1]
    names = [
        name
        for name in declared["headline"]
        if all("by_step" in record["rollout"].get(name, {}) for record in records.values())
    ]
    figure, panels = figures.panels([tables.title_of(declared["metrics"][k]) for k in names], head)
    styles = colours.in_order(by_experiment(records.values()))
    for panel, name in zip(panels, names, strict=True):
        for record in records.values():
            leads, label = tables.leads_of(record)[0], record["arm"]
            figures.by_step(panel, leads, record["rollout"][name], label, styles[label])
    return figures.with_legend(figure)


def group_table(records: Records) -> Table:
    def cells(record: Record) -> list[str]:
        means = (tables.figure_at(record, (*keys, "mean")) for keys in columns.values())
        return [*map(number, means), stuck(record), "yes" if beats_persistence(record) else "no"]

    columns = tables.headline_columns(records)
    rows = [[name, *cells(record)] for name, record in records.items()]
    counts = [sum(stuck(r) == kind for r in records.values()) for kind in ("yes", "for a time")]
    behind = sum(not beats_persistence(record) for record in records.values())
    note = (
        f"{counts[0]} of {len(rows)} runs are stuck on black frames, and {counts[1]} more were at "
        f"some checkpoint. One step ahead, {behind} do no better than a copy of the last frame. "
        + tables.declared_by(records)["note"]
    )
    header = ["", *columns, "stuck on black", "beats persistence"]
    return Table("One setting at a time", header, rows, note)


def group_figure(records: Records) -> Figure:
    """A panel of loss curves for each group."""
    groups = list(dict.fromkeys(group for r in records.values() for group in r["groups"]))
    figure, panels = figures.panels(groups, "training clips")
    for panel, group in zip(panels, groups, strict=True):
        members = {name: record for name, record in records.items() if group in record["groups"]}
        for name, style in colours.in_order(members).items():
            log, batch = members[name]["log"], members[name]["config"]["train"]["batch_size"]
            clips, losses = [batch * row["step"] for row in log], [row["loss"] for row in log]
            figures.curve(panel, clips, losses, None, name, style)
        panel.set(yscale="log", ylabel="training loss")
        figures.label_lines(panel.legend, panel.lines, fontsize=7)
    return figure


def time_figure(records: Records) -> Figure:
    """The validation error of a rollout, against the time that training has taken."""
    keys = (key for record in records.values() for row in record["log"] for key in row)
    key = next(key for key in keys if key in VALIDATED and key.startswith("rollout"))
    figure, (panel,) = figures.panels([f"validation {VALIDATED[key]}"], "minutes of training")
    for label, style in colours.by_model({k: r["name"] for k, r in records.items()}).items():
        rows = [row for row in records[label]["log"] if row.get(key) is not None]
        minutes = [row["wall_seconds"] / 60 for row in rows]
        figures.curve(panel, minutes, [row[key] for row in rows], None, label, style)
    panel.set(yscale="log", xlim=(0, None))
    figures.plain_log_ticks(panel.yaxis)
    return figures.with_legend(figure)
