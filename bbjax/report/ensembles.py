"""An ensemble's scores, its calibration, and its members beside their mean and their spread."""

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from bbjax.datasets.trajectories import to_bytes
from bbjax.evaluation.samples import FIELD_WHITE, Samples
from bbjax.report import colours, fields, figures, pictures
from bbjax.report.cells import Table, with_error
from bbjax.report.colours import Style
from bbjax.report.tables import Runs

_SHOWN_MEMBERS = 4
_COLUMNS = {
    "crps": "fair CRPS",
    "spread": "spread",
    "error": "RMSE of the mean",
    "spread_over_error": "spread / error",
    "mse_of_mean": "MSE of the mean",
    "mse_of_member": "MSE of a member",
    "mse_of_best_member": "MSE of the best (optimistic)",
}


def table(runs: Runs) -> Table:
    rows = [
        [label, name, str(found["samples"]), *(with_error(scores[key]) for key in _COLUMNS)]
        for label, results in runs.items()
        if (found := results.get("ensemble"))
        for name, scores in found["scores"].items()
    ]
    note = (
        "Over the rollout, for each pixel in [0, 1] or in a field's own units. The best member is "
        "chosen by the truth, which no forecast has. A calibrated spread equals the error."
    )
    return Table("Ensembles", ["", "of", "members", *_COLUMNS.values()], rows, note)


def calibration(runs: Runs, styles: dict[str, Style]) -> Figure:
    """Of each run's first channel."""
    figure, axes = figures.panels(["fair CRPS", "spread / error", "rank histogram"], "steps ahead")
    axes[2].set_xlabel("members below the truth")
    for label, results in runs.items():
        if found := results.get("ensemble"):
            scores, shares = next(iter(found["scores"].values())), found["rank_histogram"]
            for panel, key in zip(axes, ("crps", "spread_over_error"), strict=False):
                figures.by_step(panel, scores[key], label, styles[label])
            figures.curve(axes[2], range(len(shares)), shares, None, label, styles[label])
            for panel, level in zip(axes[1:], (1, 1 / len(shares)), strict=True):
                panel.axhline(level, color=colours.TRUTH.colour, ls=":", label="calibrated")
    for panel in axes:
        panel.set_ylim(0, 1.1 * panel.get_ylim()[1])
    return figures.with_legend(figure)


def members(samples: Samples) -> Image.Image:
    """The first video."""
    seen = np.ma.masked_greater(samples.members, FIELD_WHITE if samples.scale else 255)
    mean, spread = np.rint(seen.mean(0)).filled(255), seen.std(0).filled(0)
    spread = to_bytes(spread / (spread.max() or 1))
    videos = np.uint8([*samples.members[:_SHOWN_MEMBERS], mean])  # type: ignore[arg-type]
    shown = fields.coloured(samples._replace(rollout=videos))  # type: ignore[arg-type]
    labels = [f"member {n}" for n in range(1, len(shown.rollout))] + ["mean"]
    rows = {"truth": shown.truth, **dict(zip(labels, shown.rollout[:, None], strict=True))}
    return pictures.labelled_strips(rows | {"spread": spread[None]}, shown)
