"""Curves: the loss, the error by step, and a long free run."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from PIL.Image import Image

from bbjax.datasets.presentation import Presentation
from bbjax.report import colours, tables
from bbjax.report.colours import Style
from bbjax.report.exports import DPI
from bbjax.report.tables import Runs
from bbjax.runs.folder import LOGGED

_PANELS_IN_A_ROW = 3


def panels(titles: Sequence[str], x_label: str) -> tuple[Figure, list[Axes]]:
    rows, columns = -(-len(titles) // _PANELS_IN_A_ROW), min(len(titles), _PANELS_IN_A_ROW)
    figure = Figure(figsize=(3.8 * max(2, columns), 2.9 * rows + 0.9), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(title, fontsize=10, parse_math=False)
        panel.set_xlabel(x_label)
        panel.spines[["top", "right"]].set_visible(False)
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure, axes


def curve(panel: Axes, x: Any, y: Any, error: Any, label: str, style: Style) -> None:
    y, (colour, line, marker) = np.array(y, float), style
    marks: Any = {"marker": marker or "." * (len(y) < 3), "markevery": max(1, len(y) // 6), "ms": 4}
    panel.plot(x, y, color=colour, ls=line, label=label, **marks)
    if error is not None:
        error = np.array(error, float)
        panel.fill_between(x, y - error, y + error, color=colour, alpha=0.2, linewidth=0)


def plain_log_ticks(axis: Axis) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")


def by_step(panel: Axes, summary: Mapping[str, Any], label: str, style: Style) -> None:
    y, error = summary["by_step"], summary["by_step_standard_error"]
    curve(panel, np.arange(len(y)) + 1, y, error, label, style)


def label_lines(
    make_legend: Callable[..., Legend], lines: Iterable[Line2D], **options: Any
) -> None:
    labelled = {str(line.get_label()): line for line in lines}
    legend = make_legend(labelled.values(), [""] * len(labelled), frameon=False, **options)
    for text, label in zip(legend.get_texts(), labelled, strict=True):
        text.set(text=label, parse_math=False)  # A run's name is text, whatever it holds.


def with_legend(figure: Figure) -> Figure:
    lines = (line for panel in figure.axes for line in panel.lines)
    label_lines(figure.legend, lines, loc="outside lower center", ncols=2)
    return figure


def as_figure(image: Image) -> Figure:
    """A picture, pixel for pixel."""
    figure = Figure(figsize=(image.width / DPI, image.height / DPI))
    figure.add_axes((0, 0, 1, 1)).imshow(image, interpolation="none").axes.set_axis_off()
    return figure


def training_curves(
    logs: Mapping[str, list[dict[str, Any]]], styles: Mapping[str, Style], shown: Presentation
) -> Figure:
    titles = {
        "loss": "training loss (each model's own)",
        "one_step_mse": f"validation 1-step MSE ({shown.mse_unit})",
        "rollout_mse": f"validation rollout MSE ({shown.mse_unit})",
    }
    logged = (key for rows in logs.values() for row in rows[:1] for key in row)
    titles |= {key: f"{key} (in training)" for key in logged if key not in LOGGED}
    figure, axes = panels(list(titles.values()), "training step")
    for panel, key in zip(axes, titles, strict=True):
        scale = tables.mse_scale(shown) if key in ("one_step_mse", "rollout_mse") else 1
        for label, style in styles.items():
            points = [(r["step"], scale * r[key]) for r in logs[label] if r.get(key) is not None]
            if points:
                steps, values = zip(*points, strict=True)
                curve(panel, steps, values, None, label, style)
        if 0 < 5 * panel.dataLim.ymin < panel.dataLim.ymax:
            panel.set_yscale("log")
            plain_log_ticks(panel.yaxis)
    return with_legend(figure)


def error_by_step(runs: Runs, styles: Mapping[str, Style]) -> Figure:
    shown, references = tables.presentation_of(runs), itertools.cycle(colours.REFERENCES)
    titles = ({shown.mse: f"MSE ({shown.mse_unit})"} if shown.shows_mse else {}) | dict(
        shown.curves
    )
    titles = {k: v for k, v in titles.items() if any(k in r["rollout"] for r in runs.values())}
    figure, axes = panels(list(titles.values()), "steps ahead")
    rows = sorted(tables.with_yardsticks(runs), key=lambda row: row.kind == "blank")
    for label, scores, kind in rows:
        style = styles[label] if kind == "run" else colours.BASELINES.get(kind) or next(references)
        for panel, metric in zip(axes, titles, strict=True):
            if kind == "blank":  # It comes last: on bright videos it would flatten all the others.
                _fix_range(panel, metric in shown.logarithmic)
            if summary := scores["rollout"].get(metric):
                by_step(panel, summary, label, style)
    return with_legend(figure)


def _fix_range(panel: Axes, logarithmic: bool) -> None:
    if logarithmic:
        panel.set_yscale("symlog", linthresh=1)
    bottom, top = panel.get_ylim()
    panel.set_ylim(0 if logarithmic else bottom, top)


def _has_values(curves: Mapping[str, Any], name: str) -> bool:
    return name in curves and any(value is not None for value in curves[name]["mean"])


def long_run_curves(runs: Runs, styles: Mapping[str, Style]) -> Figure:
    found = {label: results["long_run"] for label, results in runs.items() if "long_run" in results}
    longest = max(found.values(), key=lambda long: long["steps"][-1])
    series = [(label, long["steps"], long["model"], styles[label]) for label, long in found.items()]
    series.append(("true videos", longest["steps"], longest["truth"], colours.TRUTH))
    measures = tables.long_run_measures(tables.presentation_of(runs))
    measures = {name: how for name, how in measures.items() if _has_values(longest["truth"], name)}
    figure, axes = panels([title for title, _ in measures.values()], "steps ahead")
    for panel, (name, (_, scale)) in zip(axes, measures.items(), strict=True):
        for label, steps, curves, style in series:
            if name in curves:
                both = [curves[name]["mean"], curves[name]["standard_error"]]
                mean, error = scale * np.array(both, float)
                curve(panel, steps, mean, error, label, style)
        panel.set_xscale("log")
        if longest["steps"][-1] <= 2000:
            plain_log_ticks(panel.xaxis)
        panel.set_ylim(0, 1.15 * panel.get_ylim()[1])
    return with_legend(figure)
