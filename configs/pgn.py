"""The predictive generative network, one of the earlier models in the paper's Table 1.

    bbjax train --config=pgn
    bbjax train --config=pgn:cpu      # longer, on mirrored clips, with averaged weights: an hour
    bbjax train --config=pgn:quick    # under 10 minutes on 2 cores

Published: MSE 0.65 at one step. docs/paper.md has the scores and the published recipe.
"""

from ml_collections import ConfigDict

import bbjax
from bbjax.config import small_frames


def get_config(variant: str = "") -> ConfigDict:
    recipe = {
        "steps": 3000,
        "context": 2,
        "horizon": 9,
        "warmup_steps": 20,
        "decay_fraction": 0.6,
        "clip_norm": 1.0,
        "select": "one_step",
        "checkpoint_every": 500,
    }
    config = bbjax.base_config(
        "pgn", "" if variant == "cpu" else variant, data=small_frames(variant), train=recipe
    )
    if variant == "smoke":
        config.model.update(features=2, units=8)
    if variant == "quick":
        config.train.update(steps=500, checkpoint_every=250)
    if variant == "cpu":
        config.model.loss_power = 0.75
        config.data.source = "simulate"
        config.train.update(steps=7500, average=0.995, augment=True, select="last")
        config.train.update(log_every=100, checkpoint_every=1500, validation_videos=32)
        config.eval.long_videos = 0
    return config
