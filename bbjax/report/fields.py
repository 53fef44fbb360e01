"""Fields in colour, with a colour bar in their units. Missing pixels are grey."""

import matplotlib
import numpy as np
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bbjax.datasets.scaling import Channel
from bbjax.evaluation.samples import FIELD_WHITE, Samples
from bbjax.report import colours, figures, tables
from bbjax.report.colours import Style
from bbjax.report.tables import Runs

_MISSING = "0.62"
_COLUMNS = 5


def _colour_map(channel: Channel) -> Colormap:
    """On a logarithmic scale the lowest value is usually nothing at all, and so is pale."""
    return matplotlib.colormaps["YlGnBu" if channel.knee else "viridis"].with_extremes(bad=_MISSING)


def _masked(frames: np.ndarray) -> np.ma.MaskedArray:
    return np.ma.masked_greater(frames, FIELD_WHITE)


def _limits(samples: Samples, number: int) -> tuple[int, int]:
    seen = _masked(np.concatenate([samples.context, samples.truth], 1)[..., number]).compressed()
    low = int(seen.min(initial=FIELD_WHITE - 1))
    return low, max(low + 1, int(seen.max(initial=0)))


def coloured(samples: Samples) -> Samples:
    """The first channel as RGB videos, in the colours of its figure."""
    if not samples.scale:
        return samples
    shades = (_masked(np.arange(256)) - (limits := _limits(samples, 0))[0]) / np.ptp(limits)
    palette = _colour_map(samples.scale.channels[0])(shades, bytes=True)[:, :3]
    return Samples(*(palette[videos[..., 0]] for videos in samples[:4]))


def strips(samples: Samples, number: int, channel: Channel) -> Figure:
    """The first video's last context frame, then its truth above the free run."""
    horizon, (height, width) = samples.one_step.shape[1], samples.truth.shape[2:4]
    steps = np.unique(np.rint(np.linspace(0, horizon - 1, _COLUMNS)).astype(int))
    rows = {"truth": samples.truth[0], "forecast": samples.rollout[0]}
    size = 1.7 * (len(steps) + 1) + 1, 3.4 * np.clip(height / width, 0.6, 1.5) + 0.4
    figure, (low, high) = Figure(figsize=size, layout="constrained"), _limits(samples, number)
    axes = figure.subplots(2, len(steps) + 1, subplot_kw={"xticks": [], "yticks": []})
    for panels, (label, video) in zip(axes, rows.items(), strict=True):
        panels[0].set_ylabel(label)
        for panel, frame in zip(panels, [samples.context[0, -1], *video[steps]], strict=True):
            image = panel.imshow(
                _masked(frame[..., number]), _colour_map(channel), vmin=low, vmax=high
            )
    for panel, title in zip(axes[0], ["last seen", *(f"step {n + 1}" for n in steps)], strict=True):
        panel.set_title(title, fontsize=10)
    bar = figure.colorbar(image, ax=axes, pad=0.015)
    ticks = _ticks(channel, *channel.from_unit(np.array([low, high]) / FIELD_WHITE))
    bar.set_ticks(FIELD_WHITE * channel.to_unit(ticks), labels=[f"{tick:g}" for tick in ticks])
    bar.set_label(channel.name + (channel.unit and f" ({channel.unit})"), parse_math=False)
    return figure


def _ticks(channel: Channel, low: float, high: float) -> np.ndarray:
    ticks = np.asarray(MaxNLocator(6).tick_values(low, high))
    if channel.knee and high > 5 * channel.knee:
        rounded = np.outer(10.0 ** np.arange(-12, 12), (1, 3)).ravel()
        ticks = np.append(0, rounded[rounded > channel.knee / 2])
    return ticks[(ticks >= low) & (ticks <= high)]


def spectra(runs: Runs, styles: dict[str, Style]) -> Figure:
    """Each channel's power at the last step, by wavelength."""
    rows = [r for r in tables.with_yardsticks(runs) if r.kind in ("run", "optical_flow")]
    rows = [row for row in rows if "spectra" in row.scores["rollout"]]
    first = rows[0].scores["rollout"]["spectra"]
    figure, axes = figures.panels([f"power of {name}" for name in first], "wavelength (pixels)")
    for panel, name in zip(axes, first, strict=True):
        lines = [("truth", first[name]["truth"], colours.TRUTH)]
        for label, scores, kind in rows:
            power = scores["rollout"]["spectra"].get(name, {}).get("predicted", [])
            lines.append(
                (label, power, styles[label] if kind == "run" else colours.BASELINES[kind])
            )
        for label, power, style in lines:
            waves = np.arange(1, len(power))
            figures.curve(
                panel,
                2 * len(power) / waves,
                np.array(power[1:], float) + 1e-30,
                None,
                label,
                style,
            )
        panel.set(xscale="log", yscale="log")
        figures.plain_log_ticks(panel.xaxis)
    return figures.with_legend(figure)
