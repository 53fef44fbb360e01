"""The deep temporal sigmoid belief network, one of the earlier models in the paper's Table 1.

    bbjax train --config=dtsbn
    bbjax train --config=dtsbn:quick    # about a minute of training

Published: MSE 2.79 at one step. docs/paper.md has the scores and the published recipe.
"""

from ml_collections import ConfigDict

import bbjax
from bbjax.config import small_frames


def get_config(variant: str = "") -> ConfigDict:
    recipe = {
        "steps": 5000,
        "batch_size": 4,
        "context": 2,
        "horizon": 98,
        "augment": True,
        "learning_rate": 0.01,
        "warmup_steps": 20,
        "decay_fraction": 0.6,
        "select": "one_step",
        "validation_videos": 200,
        "checkpoint_every": 1000,
    }
    config = bbjax.base_config("dtsbn", variant, data=small_frames(variant), train=recipe)
    if variant == "smoke":
        config.model.update(top=4, middle=8, order=1)
        config.train.horizon = 6
    if variant == "quick":
        config.train.update(steps=1200, checkpoint_every=600)
    return config
