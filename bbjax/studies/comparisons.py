"""The tables and figures that compare a study's runs: across seeds, and within groups."""

import statistics
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from bbjax.config.keys import Settings
from bbjax.evaluation.baselines import beats_last_frame
from bbjax.report import colours, figures
from bbjax.report.cells import Table, mark_best, number
from bbjax.report.tables import mse_scale, presentation_of
from bbjax.runs import migrate
from bbjax.studies.records import Record, by_arm
from bbjax.training.stages import frames_left

Records = Mapping[str, Record]


def score_columns(records: Records) -> dict[str, tuple[str, str]]:
    """The headline's protocols and metrics, by their headings."""
    shown = presentation_of(records)
    metrics = {shown.mse: "MSE"} | {name: title for name, (title, _) in shown.headline.items()}
    return {
        f"{steps} {title}": (protocol, metric)
        for protocol, steps in (("one_step", "1-step"), ("rollout", "rollout"))
        for metric, title in metrics.items()
    }


def means(records: list[Record], protocol: str, metric: str) -> np.ndarray:
    """Each run's mean; NaN where it has none."""
    return np.array([r[protocol].get(metric, {}).get("mean") for r in records], float)


def stuck(record: Record) -> str:
    if record["stuck_on_black"]:
        return "yes"
    return "for a time" if any(row.get("stuck_on_black") for row in record["log"]) else "no"


def budget_table(records: Records) -> Table:
    rows = []
    for arm, runs in by_arm(records.values()).items():
        settings, steps = Settings.from_dict(migrate.config(runs[0]["config"])), runs[0]["steps"]
        train, minutes = settings.train, float(np.mean([r["wall_seconds"] or 0 for r in runs])) / 60
        rows.append(
            [
                arm,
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


def seed_table(records: Records) -> Table:
    def cell(values: np.ndarray) -> str:
        if not np.isfinite(values).all():
            return "-"
        spread = statistics.stdev(values.tolist()) if len(values) > 1 else None
        return number(float(values.mean()), error=spread)

    columns, shown = score_columns(records), presentation_of(records)
    rows = [
        [arm, number(len(runs), "d"), *(cell(means(runs, *score)) for score in columns.values())]
        for arm, runs in by_arm(records.values()).items()
    ]
    mark_best(rows, [0, *(shown.headline.get(m, ("", -1))[1] for _, m in columns.values())])
    note = f"± is the standard deviation over seeds. {shown.note}"
    return Table("Across seeds", ["", "seeds", *columns], rows, note)


def seed_figure(records: Records) -> Figure:
    """Every seed's error by step, in its arm's colour."""
    shown = presentation_of(records)
    titles = {shown.mse: f"MSE ({shown.mse_unit})"} | {m: shown.curves[m] for m in shown.headline}
    titles = {k: v for k, v in titles.items() if all(k in r["rollout"] for r in records.values())}
    figure, panels = figures.panels(list(titles.values()), "steps ahead")
    styles = colours.in_order(by_arm(records.values()))
    for panel, metric in zip(panels, titles, strict=True):
        for record in records.values():
            figures.by_step(panel, record["rollout"][metric], record["arm"], styles[record["arm"]])
    return figures.with_legend(figure)


def group_table(records: Records) -> Table:
    def cell(record: Record, score: tuple[str, str]) -> str:
        return number(record[score[0]].get(score[1], {}).get("mean"))

    columns = score_columns(records)
    rows = [
        [name, *(cell(r, score) for score in columns.values()), stuck(r), _learnt(r)]
        for name, r in records.items()
    ]
    counts = [sum(stuck(r) == kind for r in records.values()) for kind in ("yes", "for a time")]
    behind = sum(not beats_last_frame(record) for record in records.values())
    note = (
        f"{counts[0]} of {len(rows)} runs are stuck on black frames, and {counts[1]} more were at "
        f"some checkpoint. One step ahead, {behind} do no better than a copy of the last frame. "
        + presentation_of(records).note
    )
    header = ["", *columns, "stuck on black", "beats last frame"]
    return Table("One setting at a time", header, rows, note)


def _learnt(record: Record) -> str:
    return "yes" if beats_last_frame(record) else "no"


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


def time_figure(by_panel: Mapping[str, Records]) -> Figure:
    """The validation error of a rollout, against the time that training has taken."""
    figure, panels = figures.panels(list(by_panel), "minutes of training")
    for panel, records in zip(panels, by_panel.values(), strict=True):
        shown = presentation_of(records)
        for label, style in colours.by_model({k: r["name"] for k, r in records.items()}).items():
            rows = [row for row in records[label]["log"] if row.get("rollout_mse") is not None]
            errors = [mse_scale(shown) * row["rollout_mse"] for row in rows]
            minutes = [row["wall_seconds"] / 60 for row in rows]
            figures.curve(panel, minutes, errors, None, label, style)
        title = f"validation rollout MSE\n({shown.mse_unit})"
        panel.set(yscale="log", ylabel=title, xlim=(0, None))
        figures.plain_log_ticks(panel.yaxis)
    return figures.with_legend(figure)
