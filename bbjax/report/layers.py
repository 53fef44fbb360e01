"""Hidden states as pictures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

_INCHES = 0.62


def layer_figure(name: str, states: Mapping[str, np.ndarray]) -> Figure:
    """The frames, above one row for each channel. Each row is scaled to its largest value."""
    layer, frames, times = states[name], states["frames"], states["times"]
    channels, aspect = layer.shape[-1], frames.shape[1] / frames.shape[2]
    size = (_INCHES * len(times) + 1.6, _INCHES * aspect * (channels + 1) + 0.8)
    figure = Figure(figsize=size, layout="constrained")
    top, below = figure.subplots(2, height_ratios=(1, channels))
    place: Any = {"interpolation": "nearest", "aspect": aspect}
    top.imshow(
        np.hstack(list(frames.mean(-1))),
        "gray",
        vmin=0,
        vmax=1,
        extent=(0, len(times), 1, 0),
        **place,
    )
    largest = np.abs(layer).max((0, 1, 2))
    scaled = (layer / np.maximum(largest, 1e-12)).transpose(3, 1, 0, 2)
    sheet = scaled.reshape(channels * layer.shape[1], -1)
    image = below.imshow(
        sheet, "RdBu_r", vmin=-1, vmax=1, extent=(0, len(times), channels, 0), **place
    )
    top.set_title(name, fontsize=10, parse_math=False)
    top.set_xticks([])
    top.set_yticks([0.5], ["frame"])
    below.set_xticks(np.arange(len(times)) + 0.5, map(str, times))
    below.set_yticks(
        np.arange(channels) + 0.5, [f"{i + 1} (±{v:.2f})" for i, v in enumerate(largest)]
    )
    below.set(xlabel="frames read", ylabel="channel (its range)")
    for panel, rows in ((top, 1), (below, channels)):
        panel.tick_params(length=0, labelsize=8)
        panel.vlines(range(len(times)), 0, rows, "white", linewidth=1)
        panel.hlines(range(rows), 0, len(times), "white", linewidth=1)
    figure.colorbar(image, ax=[top, below], shrink=0.6, label="share of the channel's range")
    return figure
