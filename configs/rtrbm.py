"""The recurrent temporal RBM, one of the earlier models in the paper's Table 1.

    bbjax train --config=rtrbm
    bbjax train --config=rtrbm:quick    # under 10 minutes on 2 cores

Published: MSE 3.88 at one step. docs/paper.md has the scores and the published recipe.
"""

from ml_collections import ConfigDict

import bbjax
from bbjax.config import small_frames


def get_config(variant: str = "") -> ConfigDict:
    recipe = {
        "steps": 6000,
        "batch_size": 32,
        "context": 2,
        "horizon": 23,
        "optimizer": "muon",
        "learning_rate": 0.02,
        "warmup_steps": 20,
        "decay_fraction": 0.7,
        "select": "one_step",
        "checkpoint_every": 1000,
    }
    config = bbjax.base_config("rtrbm", variant, data=small_frames(variant), train=recipe)
    config.model.update(hidden=512, cd_sweeps=(3, 5), stage_steps=4500)
    config.model.update(noise_starts=0.5, averaged_sweeps=30)
    if variant == "smoke":
        config.model.update(hidden=8, stage_steps=6, sweeps=3, averaged_sweeps=2)
    if variant == "quick":
        config.train.steps, config.model.stage_steps = 2500, 2000
    return config
