"""Tables of scores."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from bbjax.datasets import open as worlds
from bbjax.datasets.presentation import Presentation, Results
from bbjax.metrics.pixels import LONG_LAG, PAPER_UNIT, UNITS
from bbjax.report.cells import Table, mark_best, number, with_error

Runs = Mapping[str, Results]

_BASELINES = {
    "last_frame": "last frame",
    "optical_flow": "optical flow",
    "mean_frame": "mean frame",
    "blank": "blank frame",
}


class Row(NamedTuple):
    """Labelled scores. `kind` is `run`, `reference`, `floor` or a baseline's name."""

    label: str
    scores: Results
    kind: str


def presentation_of(runs: Runs) -> Presentation:
    """The first run's, with every metric that a user has added to any run."""
    shown = worlds.presentation(next(iter(runs.values())))
    added = {
        name: name.replace("_", " ")
        for results in runs.values()
        for name, summary in results["rollout"].items()
        if isinstance(summary, dict) and summary.get("unit") == "" and name not in UNITS
    }
    headline = {**shown.headline, **{name: (title, 0) for name, title in added.items()}}
    return dataclasses.replace(shown, headline=headline, curves={**shown.curves, **added})


def mse_scale(shown: Presentation) -> float:
    """What turns a logged error, or the brightness and motion of a long run, into its unit."""
    return 1 if shown.mse == "mse" else shown.summed_pixels / PAPER_UNIT


def long_run_measures(shown: Presentation) -> dict[str, tuple[str, float]]:
    """Each measure's title, and the factor with which it is shown."""
    squares = {"brightness": "brightness", "motion_1": "motion, 1 frame apart"}
    squares[f"motion_{LONG_LAG}"] = f"motion, {LONG_LAG} frames apart"
    return {name: (title, 1) for name, title in shown.long_run.items()} | {
        name: (f"{title} ({shown.mse_unit})", mse_scale(shown)) for name, title in squares.items()
    }


def scope(results: Results) -> str:
    """What was scored, in a sentence."""
    p = results["protocol"]
    windows = "every" if p["window_stride"] == 1 else f"one in {p['window_stride']} of the"
    return (
        f"{p['videos']} of {p['videos_in_split']} {p['split']} videos, {p['context']} frames of "
        f"context, {windows} one-step window{'s' * (p['window_stride'] > 1)}"
        + ("." if p["full"] else "; `bbjax eval --full` scores all.")
    )


def with_yardsticks(runs: Runs) -> list[Row]:
    """The runs, then the first run's baselines and references."""
    first = next(iter(runs.values()))
    labels = worlds.presentation(first).references
    rows = [Row(label, results, "run") for label, results in runs.items()]
    simple = first["baselines"]
    rows += [Row(label, simple[name], name) for name, label in _BASELINES.items() if name in simple]
    return rows + [
        Row(labels.get(name, name), first[name], "floor" if name == "floor" else "reference")
        for name in first.get("references", labels)
        if name in first
    ]


def headline_table(runs: Runs) -> Table:
    shown, horizon = presentation_of(runs), next(iter(runs.values()))["protocol"]["horizon"]
    metrics = ({shown.mse: ("MSE", -1)} if shown.shows_mse else {}) | dict(shown.headline)
    columns = {
        (protocol, metric): (f"{steps}-step {title}", direction)
        for protocol, steps in (("one_step", 1), ("rollout", horizon))
        for metric, (title, direction) in metrics.items()
    }
    table = _table("Scores", runs, columns, f"{shown.note} ± is the standard error over videos.")
    own = list(worlds.presentation(next(iter(runs.values()))).headline)
    known = [(p, metric) for p in ("one_step", "rollout") for metric in (shown.mse, *own)]
    for name, figures in shown.published.items():
        values = dict(zip(known, figures, strict=True))
        table.rows.append([f"{name} (published)", *(number(values.get(c)) for c in columns)])
    return table


def pixel_table(runs: Runs) -> Table:
    columns = {
        ("rollout", "mse_per_pixel"): ("MSE per pixel", -1),
        ("rollout", "mse_per_frame"): ("MSE per frame (sum)", -1),
        ("rollout", "mae"): ("MAE per pixel", -1),
        ("rollout", "psnr"): ("PSNR (dB)", 1),
        ("rollout", "ssim"): ("SSIM", 1),
    }
    return _table("Pixel measures of the rollout", runs, columns)


def _table(
    title: str, runs: Runs, columns: Mapping[tuple[str, str], tuple[str, int]], note: str = ""
) -> Table:
    """A reference knows more than a model may, so it is no rival for the best."""
    chosen = [row for row in with_yardsticks(runs) if row.kind != "floor"]
    rows = [
        [row.label, *(with_error(row.scores.get(p, {}).get(metric)) for p, metric in columns)]
        for row in chosen
    ]
    rivals = [cells for cells, row in zip(rows, chosen, strict=True) if row.kind != "reference"]
    mark_best(rivals, [direction for _, direction in columns.values()])
    return Table(title, ["", *(head for head, _ in columns.values())], rows, note)


def long_run_table(runs: Runs) -> Table:
    measures, rows = long_run_measures(presentation_of(runs)), []
    for label, results in runs.items():
        if long := results.get("long_run"):
            for name, curves in ((label, long["model"]), ("true videos", long["truth"])):
                ends = [
                    (curves.get(m, {}).get("mean", [None])[-1], s) for m, (_, s) in measures.items()
                ]
                cells = [number(value and value * scale) for value, scale in ends]
                rows.append(
                    [name, number(long["steps"][-1], ","), number(long["videos"], ","), *cells]
                )
    header = ["", "step", "videos", *(title for title, _ in measures.values())]
    note = "Means over the last 40 frames. Brightness and motion are mean squares, as MSE is."
    return Table("The end of a long free run", header, rows, note)


def runs_table(runs: Runs) -> Table:
    rows = [
        [
            label,
            results["name"],
            results.get("data", {}).get("name") or results["config"]["data"]["path"] or "simulated",
            *(number(results[key], ",") for key in ("parameters", "best_step", "steps")),
            number(results["wall_seconds"] and results["wall_seconds"] / 60, ".1f"),
            results["hardware"] or "-",
            number(results["seed"], "d"),
        ]
        for label, results in runs.items()
    ]
    header = [
        "",
        "config",
        "data",
        "parameters",
        "best step",
        "steps",
        "minutes",
        "hardware",
        "seed",
    ]
    return Table("How the runs were made", header, rows)
