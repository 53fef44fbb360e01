"""Curves: the loss, the error by step, and a long free run."""

import io
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from bbjax.report.tables import LIVELINESS, Results, with_yardsticks

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_YARDSTICK_STYLES = (("0.45", "--"), ("0.45", ":"), ("0.7", "-."), ("k", "-"), ("k", ":"))
_PANELS_IN_A_ROW = 3


def _styles(labels: Sequence[str]) -> dict[str, tuple[str, str]]:
    looks = itertools.cycle((c, line) for line in ("-", "--", ":") for c in _COLOURS)
    return dict(zip(labels, looks, strict=False))


def _panels(titles: Sequence[str], x_label: str) -> tuple[Figure, list[Axes]]:
    rows, columns = -(-len(titles) // _PANELS_IN_A_ROW), min(len(titles), _PANELS_IN_A_ROW)
    figure = Figure(figsize=(3.8 * max(2, columns), 2.9 * rows + 0.6), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title, fontsize=10)
        panel.set_xlabel(x_label)
        panel.spines[["top", "right"]].set_visible(False)
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure, panels


def _curve(panel: Axes, x: Any, y: Any, error: Any, label: str, style: tuple[str, str]) -> None:
    y, colour = np.array(y, float), style[0]
    panel.plot(x, y, color=colour, ls=style[1], label=label, marker="." if len(y) < 3 else "")
    if error is not None:
        error = np.array(error, float)
        panel.fill_between(x, y - error, y + error, color=colour, alpha=0.2, linewidth=0)


def _plain_log_ticks(axis: Axis) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")


def _png(figure: Figure) -> bytes:
    lines = {str(line.get_label()): line for panel in figure.axes for line in panel.lines}
    legend = figure.legend(
        lines.values(), [""] * len(lines), loc="outside lower center", ncols=3, frameon=False
    )
    for text, label in zip(legend.get_texts(), lines, strict=True):
        text.set(text=label, parse_math=False)  # A run's name is text, whatever it holds.
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()


def training_curves(logs: Mapping[str, list[dict[str, Any]]]) -> bytes:
    titles = {
        "loss": "training loss (each model's own)",
        "one_step_mse": "validation 1-step MSE (paper's unit)",
        "rollout_mse": "validation rollout MSE (paper's unit)",
    }
    figure, panels = _panels(list(titles.values()), "training step")
    for panel, key in zip(panels, titles, strict=True):
        for label, style in _styles(list(logs)).items():
            rows = [row for row in logs[label] if row.get(key) is not None]
            if rows:
                _curve(panel, [r["step"] for r in rows], [r[key] for r in rows], None, label, style)
        if 0 < 5 * panel.dataLim.ymin < panel.dataLim.ymax:
            panel.set_yscale("log")
            _plain_log_ticks(panel.yaxis)
    return _png(figure)


def error_by_step(runs: Mapping[str, Results]) -> bytes:
    titles = {"mse": "MSE (paper's unit)"}
    if next(iter(runs.values()))["protocol"]["balls"]:
        titles["centroid_distance"] = "centroid distance (pixels)"
        titles["position_error"] = "position error (pixels)"
    else:
        titles |= {"psnr": "PSNR (dB)", "ssim": "SSIM"}
    figure, panels = _panels(list(titles.values()), "steps ahead")
    styles = [*_styles(list(runs)).values(), *_YARDSTICK_STYLES]
    for panel, metric in zip(panels, titles, strict=True):
        for (label, found), style in zip(with_yardsticks(runs), styles, strict=False):
            if summary := found["rollout"].get(metric):
                y, error = summary["by_step"], summary["by_step_standard_error"]
                _curve(panel, np.arange(len(y)) + 1, y, error, label, style)
        if metric in ("centroid_distance", "position_error"):
            panel.set_yscale("symlog", linthresh=1)
            panel.set_ylim(bottom=0)
    return _png(figure)


def long_run_curves(runs: Mapping[str, Results]) -> bytes:
    styles = _styles(list(runs))
    found = {label: results["long_run"] for label, results in runs.items() if "long_run" in results}
    longest = max(found.values(), key=lambda long: long["steps"][-1])
    series = [(label, long["steps"], long["model"], styles[label]) for label, long in found.items()]
    series.append(("true videos", longest["steps"], longest["truth"], ("k", ":")))
    measures = [name for name in LIVELINESS if name in longest["model"]]
    figure, panels = _panels([LIVELINESS[name] for name in measures], "steps ahead")
    for panel, name in zip(panels, measures, strict=True):
        for label, steps, curves, style in series:
            if name in curves:
                _curve(
                    panel, steps, curves[name]["mean"], curves[name]["standard_error"], label, style
                )
        panel.set_xscale("log")
        if longest["steps"][-1] <= 2000:
            _plain_log_ticks(panel.xaxis)
        panel.set_ylim(0, 1.15 * panel.get_ylim()[1])
    return _png(figure)
