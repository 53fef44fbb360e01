"""Curves: the loss, the error by step, spectra, and a long free run."""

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

from bbjax.report import colours, tables
from bbjax.report.colours import Style
from bbjax.report.exports import DPI
from bbjax.report.tables import Runs
from bbjax.runs.folder import LOGGED, VALIDATED

_PANELS_IN_A_ROW = 3


def panels(titles: Sequence[str], x_label: str) -> tuple[Figure, list[Axes]]:
    rows, columns = -(-len(titles) // _PANELS_IN_A_ROW), min(len(titles), _PANELS_IN_A_ROW)
    figure = Figure()
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    _arrange(figure, 0)
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(title, fontsize=10, parse_math=False)
        panel.set_xlabel(x_label)
        panel.spines[["top", "right"]].set_visible(False)
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure, axes


def _arrange(figure: Figure, legend_rows: int) -> None:
    """In inches. Matplotlib's own layout would take most of a report's time."""
    grid: Any = figure.axes[0].get_gridspec()
    below = 0.25 * legend_rows + 0.2 * bool(legend_rows)
    width, height = 3.8 * max(2, grid.ncols), 3.1 * grid.nrows + below
    figure.set_size_inches(width, height)
    margins = 0.8 / width, (0.55 + below) / height, 1 - 0.25 / width, 1 - 0.35 / height
    figure.subplots_adjust(*margins, wspace=0.36, hspace=0.41)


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


def by_step(panel: Axes, leads: Any, summary: Mapping[str, Any], label: str, style: Style) -> None:
    curve(panel, leads, summary["by_step"], summary["by_step_standard_error"], label, style)


def _logarithmic_if_wide(panel: Axes) -> None:
    if 0 < 5 * panel.dataLim.ymin < panel.dataLim.ymax:
        panel.set_yscale("log")
        if panel.dataLim.ymax < 300 * panel.dataLim.ymin:
            plain_log_ticks(panel.yaxis)


def label_lines(
    make_legend: Callable[..., Legend], lines: Iterable[Line2D], **options: Any
) -> None:
    labelled = {str(line.get_label()): line for line in lines}
    legend = make_legend(labelled.values(), [""] * len(labelled), frameon=False, **options)
    for text, label in zip(legend.get_texts(), labelled, strict=True):
        text.set(text=label, parse_math=False)  # A run's name is text, whatever it holds.


def with_legend(figure: Figure) -> Figure:
    lines = (line for panel in figure.axes for line in panel.lines)
    label_lines(figure.legend, lines, loc="lower center", ncols=2)
    _arrange(figure, -(-len(figure.legends[0].get_texts()) // 2))
    return figure


def as_figure(image: Image) -> Figure:
    """A picture, pixel for pixel."""
    figure = Figure(figsize=(image.width / DPI, image.height / DPI))
    figure.add_axes((0, 0, 1, 1)).imshow(image, interpolation="none").axes.set_axis_off()
    return figure


def training_curves(
    logs: Mapping[str, list[dict[str, Any]]], styles: Mapping[str, Style]
) -> Figure:
    keys = {key for rows in logs.values() for row in rows for key in row}
    titles = {"loss": "training loss (each model's own)"}
    titles |= {key: f"validation {title}" for key, title in VALIDATED.items() if key in keys}
    logged = (key for rows in logs.values() for row in rows[:1] for key in row)
    titles |= {key: f"{key} (in training)" for key in logged if key not in LOGGED}
    figure, axes = panels(list(titles.values()), "training step")
    for panel, key in zip(axes, titles, strict=True):
        for label, style in styles.items():
            if points := [(r["step"], r[key]) for r in logs[label] if r.get(key) is not None]:
                steps, values = zip(*points, strict=True)
                curve(panel, steps, values, None, label, style)
        _logarithmic_if_wide(panel)
    return with_legend(figure)


def error_by_step(runs: Runs, styles: Mapping[str, Style]) -> Figure:
    declared, references = tables.declared_by(runs), itertools.cycle(colours.REFERENCES)
    names = [k for k in declared["curves"] if any(k in r["rollout"] for r in runs.values())]
    metrics, (leads, head) = declared["metrics"], tables.leads_of(next(iter(runs.values())))
    figure, axes = panels([tables.title_of(metrics[name]) for name in names], head)
    for label, scores, kind in sorted(tables.rows_of(runs), key=lambda row: row.kind == "blank"):
        style = styles[label] if kind == "run" else colours.BASELINES.get(kind) or next(references)
        for panel, name in zip(axes, names, strict=True):
            if kind == "blank":  # It comes last: on bright videos it would flatten all the others.
                _fix_range(panel, metrics[name]["axis"])
            if summary := scores["rollout"].get(name):
                steps = np.arange(1, len(summary["by_step"]) + 1)
                by_step(panel, leads[0] * steps, summary, label, style)
    return with_legend(figure)


def _fix_range(panel: Axes, axis: str) -> None:
    if axis == "symlog":
        panel.set_yscale("symlog", linthresh=1)
    elif axis == "log":
        _logarithmic_if_wide(panel)
    bottom, top = panel.get_ylim()
    panel.set_ylim(0 if axis == "symlog" else bottom, top)


def spectra(runs: Runs, styles: Mapping[str, Style], part: str) -> Figure:
    """Each channel's power by wavelength, at the end of the `rollout` or of the `long_run`."""
    rows = [row for row in tables.rows_of(runs) if row.kind in ("run", "optical_flow")]
    found = [(row, at) for row in rows if (at := tables.figure_at(row.scores, (part, "spectra")))]
    figure, axes = panels([f"power of {name}" for name in found[0][1]], "wavelength (pixels)")
    for panel, (name, first) in zip(axes, found[0][1].items(), strict=True):
        lines = [("truth", first["truth"], colours.TRUTH)]
        for (label, _, kind), powers in found:
            style = styles[label] if kind == "run" else colours.BASELINES[kind]
            lines.append((label, powers.get(name, {}).get("predicted", []), style))
        for label, power, style in lines:
            wavelengths = 2 * len(power) / np.arange(1, len(power))
            curve(panel, wavelengths, np.array(power[1:], float) + 1e-30, None, label, style)
        panel.set(xscale="log", yscale="log" if panel.dataLim.ymax > 0 else "linear")
        plain_log_ticks(panel.xaxis)
    return with_legend(figure)


def _has_values(curves: Mapping[str, Any], name: str) -> bool:
    return name in curves and any(value is not None for value in curves[name]["mean"])


def long_run_curves(runs: Runs, styles: Mapping[str, Style]) -> Figure:
    found = {label: results["long_run"] for label, results in runs.items() if "long_run" in results}
    longest = max(found.values(), key=lambda long: long["steps"][-1])
    series = [(label, long["steps"], long["model"], styles[label]) for label, long in found.items()]
    series.append(("truth", longest["steps"], longest["truth"], colours.TRUTH))
    declared = tables.declared_by(runs)["long_run"]
    shown = {name: how for name, how in declared.items() if _has_values(longest["truth"], name)}
    figure, axes = panels([title for title, _ in shown.values()], "steps ahead")
    for panel, (name, (_, scale)) in zip(axes, shown.items(), strict=True):
        for label, steps, curves, style in series:
            if name in curves:
                both = [curves[name]["mean"], curves[name]["standard_error"]]
                mean, error = scale * np.array(both, float)
                curve(panel, steps, mean, error, label, style)
        panel.set_xscale("log")
        if longest["steps"][-1] <= 2000:
            plain_log_ticks(panel.xaxis)
        if not name.endswith(" mean"):  # The others are sizes.
            panel.set_ylim(0, 1.15 * panel.get_ylim()[1])
    return with_legend(figure)
