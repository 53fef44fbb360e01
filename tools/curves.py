"""Draws results/curves.png: the error by step of the paper's models.

python -m tools.curves
"""

import numpy as np
from matplotlib.figure import Figure

from tools.tables import PAPERS_MODELS, RESULTS, stored


def error_by_step() -> Figure:
    figure = Figure((9, 3.2), layout="constrained")
    titles = {"mse": "MSE (the paper's unit)", "centroid_distance": "centroid distance (pixels)"}
    runs = {name: stored(name) for name in PAPERS_MODELS}
    for panel, (metric, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for name, run in runs.items():
            panel.plot(np.arange(1, 21), run["rollout"][metric]["by_step"], label=name)
        still = run["baselines"]["last_frame"]["rollout"][metric]["by_step"]
        panel.plot(np.arange(1, 21), still, "--", color="0.5", label="last frame")
        panel.set(xlabel="steps ahead", ylabel=title, xticks=[1, 5, 10, 15, 20], ylim=0)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


if __name__ == "__main__":
    error_by_step().savefig(RESULTS / "curves.png", dpi=100)
