"""A field's samples as maps, with colour bars in their units. Missing pixels are grey."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bbjax.evaluation.samples import Samples

_MISSING = "0.75"
_COLUMNS, _MEMBERS = 4, 3
_RATES = (0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)  # In mm/h.
_RAIN = ListedColormap(
    "#c6e4f5 #86c1ea #3f8bd4 #3cb44b #b5dd3a #ffe119 #f58231 #e6194b #a0153e".split()  # noqa: SIM905
).with_extremes(under="white", over="#d633e0", bad=_MISSING)
_LIKELY_RATE = 1


class _Colours(NamedTuple):
    cmap: Colormap
    norm: Normalize
    label: str

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self.cmap(self.norm(np.ma.masked_invalid(values)), bytes=True)[..., :3])


def _linear(name: str, low: float, high: float, label: str) -> _Colours:
    cmap = matplotlib.colormaps[name].with_extremes(bad=_MISSING)
    return _Colours(cmap, Normalize(low, high if high > low else low + 1), label)


def _channel(samples: Samples, number: int) -> tuple[Samples, _Colours, str]:
    """Its `[N, T, H, W]` values, with rain in mm/h; their colours; and their unit, in brackets."""
    name, unit, rate = samples.field["channels"][number]
    arrays: Any = (v[..., number] * (rate or 1) if v.size else v for v in samples[:5])
    one, unit = Samples(*arrays), " (mm/h)" if rate else unit and f" ({unit})"
    if rate:
        return one, _Colours(_RAIN, BoundaryNorm(_RATES, _RAIN.N), name + unit), unit
    seen = np.append(one.context, one.truth)
    low, high = (np.nan_to_num(end.reduce(seen)) for end in (np.fmin, np.fmax))
    return one, _linear("viridis", low, high, name + unit), unit


def _usual_size(values: np.ndarray, truth: np.ndarray) -> float:
    """A limit that few errors pass. A forecast that diverges does not set it."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    most = np.fmax.reduce(truth, None) - np.fmin.reduce(truth, None)
    return float(np.fmin(np.quantile(sizes, 0.995), most or np.inf)) if sizes.size else 1.0


def _error_colours(one: Samples, unit: str) -> _Colours:
    limit = _usual_size(one.rollout - one.truth, one.truth)
    return _linear("RdBu_r", -limit, limit, f"forecast less truth{unit}")


def coloured(samples: Samples) -> tuple[Samples, np.ndarray | None]:
    """A field's first channel and its error as RGB videos, north up. Pictures stay as they are."""
    if not samples.field:
        return samples, None
    one, colours, unit = _channel(samples, 0)
    y = samples.field["coordinates"].get("y", {"values": [0]})["values"]
    rows = np.s_[:, :, :: -1 if y[-1] > y[0] else 1]
    videos: Any = (colours(values[rows]) for values in one[:3])
    return Samples(*videos), _error_colours(one, unit)((one.rollout - one.truth)[rows])


def forecast_maps(samples: Samples, number: int) -> Figure:
    """The first trajectory's truth, forecast and error."""
    one, colours, unit = _channel(samples, number)
    rows = {"truth": (one.truth[0], colours), "forecast": (one.rollout[0], colours)}
    rows["error"] = one.rollout[0] - one.truth[0], _error_colours(one, unit)
    return _sheet(rows, one.context[0], samples.field["coordinates"])


def member_maps(samples: Samples) -> Figure:
    """Of the first channel: a few members, the mean, and the spread or the chance of rain."""
    one, colours, unit = _channel(samples, 0)
    rows = {"truth": one.truth[0]} | {
        f"member {n}": m for n, m in enumerate(one.members[:_MEMBERS], 1)
    }
    count, mean = len(one.members), one.members.mean(0)
    shown = {label: (v, colours) for label, v in (rows | {f"mean of {count}": mean}).items()}
    if samples.field["channels"][0][2]:
        chance = (one.members > _LIKELY_RATE).mean(0) + 0 * mean
        shown["chance"] = chance, _linear("Purples", 0, 1, f"of over {_LIKELY_RATE} mm/h")
    else:
        spread = one.members.std(0)
        shown["spread"] = spread, _linear("Purples", 0, _usual_size(spread, one.truth), unit)
    return _sheet(shown, one.context[0], samples.field["coordinates"])


def _sheet(
    rows: Mapping[str, tuple[np.ndarray, _Colours]], context: np.ndarray, known: Mapping[str, Any]
) -> Figure:
    """A column for the last frame seen, then one for each of a few steps."""
    (horizon, height, width), times = rows["truth"][0].shape, known.get("times")
    steps = np.unique(np.linspace(0, horizon - 1, _COLUMNS).round().astype(int))
    side = 2.0 * np.clip(height / width, 0.4, 1.4)
    figure = Figure((2.0 * len(steps) + 3.8, side * len(rows) + 1), layout="compressed")
    axes = figure.subplots(len(rows), len(steps) + 1, sharex=True, sharey=True)
    sizes = {"y": height, "x": width}
    y, x = (known.get(k, {"label": "", "values": np.arange(n)}) for k, n in sizes.items())
    by_colours: dict[str, tuple[Any, list[Any]]] = {}
    for panels, (label, (video, colours)) in zip(axes, rows.items(), strict=True):
        last = context[-1] if label == "truth" else None
        for panel, frame in zip(panels, [last, *video[steps]], strict=True):
            panel.tick_params(labelsize=7)
            if frame is None:
                panel.set_axis_off()
                panel.text(0.95, 0.5, label, ha="right", va="center", transform=panel.transAxes)
                continue
            look = {"cmap": colours.cmap, "norm": colours.norm, "rasterized": True}
            image = panel.pcolormesh(x["values"], y["values"], np.ma.masked_invalid(frame), **look)
        by_colours.setdefault(colours.label, (image, []))[1].extend(panels)
    for label, (image, panels) in by_colours.items():
        ticks: Any = {"ticks": _RATES, "format": "{x:g}"} if image.cmap is _RAIN else {}
        bar = figure.colorbar(image, ax=panels, pad=0.015, aspect=len(panels) * 3, **ticks)
        bar.set_label(label, parse_math=False, fontsize=9)
    for panel, step in zip(axes[0], [-1, *steps], strict=True):
        title = f"truth, step {step + 1}" if step >= 0 else "last seen"
        panel.set_title(title + (f"\n{times[len(context) + step]}" if times else ""), fontsize=9)
    for panel in axes.flat:
        panel.set_box_aspect(side / 2)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(3))
    axes[0, 0].set_ylabel(y["label"], parse_math=False, fontsize=8)
    axes[0, 0].yaxis.set_inverted("y" not in known)
    for panel in axes[-1, 1:]:
        panel.set_xlabel(x["label"], parse_math=False, fontsize=8)
    return figure
