"""The tables and figures that compare a study's runs: across seeds, and within groups."""

import statistics
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from bbjax.evaluation.protocol import beats_last_frame
from bbjax.report import colours, figures
from bbjax.report.tables import Table, number
from bbjax.studies.records import Record, by_arm

Records = Mapping[str, Record]

SCORES = {
    "1-step MSE": ("one_step", "mse"),
    "1-step centroid": ("one_step", "centroid_distance"),
    "rollout MSE": ("rollout", "mse"),
    "rollout centroid": ("rollout", "centroid_distance"),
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
        train, data = (runs[0]["config"][section] for section in ("train", "data"))
        minutes = np.mean([run["wall_seconds"] or 0 for run in runs]) / 60
        frames = runs[0]["steps"] * train["batch_size"] * (train["context"] + train["horizon"])
        rows.append(
            [
                arm,
                "your own" if data["path"] else f"{data['size']} x {data['size']}",
                f"{runs[0]['parameters']:,}",
                train["regime"],
                f"{train['learning_rate']:g}",
                f"{train['batch_size']} x ({train['context']} + {train['horizon']})",
                f"{runs[0]['steps']:,}",
                f"{frames:,}",
                f"{minutes:.0f}" if minutes >= 10 else f"{minutes:.1f}",
            ]
        )
    header = ["", "frames", "parameters", "regime", "rate", "batch x clip", "steps", "frames seen"]
    return Table("What each run had", [*header, "minutes"], rows)


def seed_table(records: Records) -> Table:
    def cell(values: np.ndarray) -> str:
        if not np.isfinite(values).all():
            return "-"
        spread = f" ± {number(statistics.stdev(values))}" if len(values) > 1 else ""
        return number(values.mean()) + spread

    rows = [
        [arm, str(len(runs)), *(cell(means(runs, *score)) for score in SCORES.values())]
        for arm, runs in by_arm(records.values()).items()
    ]
    note = (
        "± is the standard deviation over seeds. MSE is in the paper's unit, centroids in pixels."
    )
    return Table("Across seeds", ["", "seeds", *SCORES], rows, note)


def seed_figure(records: Records) -> Figure:
    """Every seed's error by step, in its arm's colour."""
    titles = {"mse": "MSE (paper's unit)", "centroid_distance": "centroid distance (pixels)"}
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

    rows = [
        [name, *(cell(r, score) for score in SCORES.values()), stuck(r), _learnt(r)]
        for name, r in records.items()
    ]
    counts = [sum(stuck(r) == kind for r in records.values()) for kind in ("yes", "for a time")]
    behind = sum(not beats_last_frame(record) for record in records.values())
    note = (
        f"{counts[0]} of {len(rows)} runs are stuck on black frames, and {counts[1]} more were at "
        f"some checkpoint. One step ahead, {behind} do no better than a copy of the last frame. "
        "MSE is in the paper's unit, centroids in pixels."
    )
    header = ["", *SCORES, "stuck on black", "beats last frame"]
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
