"""Curves: the loss, the error by step, and a long free run."""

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

from bbjax.report.colours import Style
from bbjax.report.exports import DPI
from bbjax.report.tables import LIVELINESS, Results, with_yardsticks

_YARDSTICK_STYLES = (("0.45", "--"), ("0.45", ":"), ("0.7", "-."), ("k", "-"), ("k", ":"))
_PANELS_IN_A_ROW = 3


def panels(titles: Sequence[str], x_label: str) -> tuple[Figure, list[Axes]]:
    rows, columns = -(-len(titles) // _PANELS_IN_A_ROW), min(len(titles), _PANELS_IN_A_ROW)
    figure = Figure(figsize=(3.8 * max(2, columns), 2.9 * rows + 0.6), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(title, fontsize=10, parse_math=False)
        panel.set_xlabel(x_label)
        panel.spines[["top", "right"]].set_visible(False)
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure, axes


def curve(panel: Axes, x: Any, y: Any, error: Any, label: str, style: Style) -> None:
    y, colour = np.array(y, float), style[0]
    panel.plot(x, y, color=colour, ls=style[1], label=label, marker="." if len(y) < 3 else "")
    if error is not None:
        error = np.array(error, float)
        panel.fill_between(x, y - error, y + error, color=colour, alpha=0.2, linewidth=0)


def _plain_log_ticks(axis: Axis) -> None:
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
    label_lines(figure.legend, lines, loc="outside lower center", ncols=3)
    return figure


def as_figure(image: Image) -> Figure:
    """A picture, pixel for pixel."""
    figure = Figure(figsize=(image.width / DPI, image.height / DPI))
    figure.add_axes((0, 0, 1, 1)).imshow(image, interpolation="none").axes.set_axis_off()
    return figure


def training_curves(
    logs: Mapping[str, list[dict[str, Any]]], styles: Mapping[str, Style]
) -> Figure:
    titles = {
        "loss": "training loss (each model's own)",
        "one_step_mse": "validation 1-step MSE (paper's unit)",
        "rollout_mse": "validation rollout MSE (paper's unit)",
    }
    figure, axes = panels(list(titles.values()), "training step")
    for panel, key in zip(axes, titles, strict=True):
        for label, style in styles.items():
            rows = [row for row in logs[label] if row.get(key) is not None]
            if rows:
                curve(panel, [r["step"] for r in rows], [r[key] for r in rows], None, label, style)
        if 0 < 5 * panel.dataLim.ymin < panel.dataLim.ymax:
            panel.set_yscale("log")
            _plain_log_ticks(panel.yaxis)
    return with_legend(figure)


def error_by_step(runs: Mapping[str, Results], styles: Mapping[str, Style]) -> Figure:
    titles = {"mse": "MSE (paper's unit)"}
    if next(iter(runs.values()))["protocol"]["balls"]:
        titles["centroid_distance"] = "centroid distance (pixels)"
        titles["position_error"] = "position error (pixels)"
    else:
        titles |= {"psnr": "PSNR (dB)", "ssim": "SSIM"}
    titles = {k: v for k, v in titles.items() if any(k in r["rollout"] for r in runs.values())}
    figure, axes = panels(list(titles.values()), "steps ahead")
    looks = [*styles.values(), *_YARDSTICK_STYLES]
    for panel, metric in zip(axes, titles, strict=True):
        for (label, found), style in zip(with_yardsticks(runs), looks, strict=False):
            if summary := found["rollout"].get(metric):
                by_step(panel, summary, label, style)
        if metric in ("centroid_distance", "position_error"):
            panel.set_yscale("symlog", linthresh=1)
            panel.set_ylim(bottom=0)
    return with_legend(figure)


def long_run_curves(runs: Mapping[str, Results], styles: Mapping[str, Style]) -> Figure:
    found = {label: results["long_run"] for label, results in runs.items() if "long_run" in results}
    longest = max(found.values(), key=lambda long: long["steps"][-1])
    series = [(label, long["steps"], long["model"], styles[label]) for label, long in found.items()]
    series.append(("true videos", longest["steps"], longest["truth"], ("k", ":")))
    measures = [name for name in LIVELINESS if name in longest["model"]]
    figure, axes = panels([LIVELINESS[name] for name in measures], "steps ahead")
    for panel, name in zip(axes, measures, strict=True):
        for label, steps, curves, style in series:
            if name in curves:
                curve(
                    panel, steps, curves[name]["mean"], curves[name]["standard_error"], label, style
                )
        panel.set_xscale("log")
        if longest["steps"][-1] <= 2000:
            _plain_log_ticks(panel.xaxis)
        panel.set_ylim(0, 1.15 * panel.get_ylim()[1])
    return with_legend(figure)
