"""The paper's stacked ConvLSTM, its best model at one step.

    bbjax train --config=convlstm          # the paper's 100 epochs: for a GPU
    bbjax train --config=convlstm:cpu      # the bundled weights: half an hour of a core
    bbjax train --config=convlstm:quick    # the same model on short clips; 10 minutes on 2 cores

Published: MSE 0.58 at one step and 95.67 over twenty. docs/results.md has the measured scores.
"""

from ml_collections import ConfigDict

import bbjax
from bbjax.studies.recipes import finish_on_the_papers_videos, in_a_small_box


def get_config(variant: str = "") -> ConfigDict:
    recipe = {"context": 10, "horizon": 30, "select": "one_step"}
    config = bbjax.base_config("stacked", "" if variant == "cpu" else variant, train=recipe)
    if variant == "smoke":
        config.model.update(channels=(4, 1), kernels=(3, 3))
        config.train.update(context=4, horizon=6)
    if variant == "quick":
        config.train.update(steps=1000, batch_size=2, context=4, horizon=7, level_steps=140)
        config.train.update(learning_rate=0.003, decay_fraction=0.4, checkpoint_every=500)
        config.train.validation_videos = 8
        config.eval.update(videos=48, long_videos=4)
    if variant == "cpu":
        stages = [
            in_a_small_box(steps=4000, context=4, horizon=7, rate=0.007),
            in_a_small_box(2000, context=9, horizon=9, rate=0.004, absolute=0.5, transport=0.3),
            in_a_small_box(steps=2000, context=12, horizon=4, rate=0.003, loss_power=0.75),
            in_a_small_box(steps=4000, context=14, horizon=2, rate=0.003, loss_power=0.75),
        ]
        finish_on_the_papers_videos(config, stages, steps=2000, context=14, horizon=2)
        config.model.loss_power = 0.75
    return config
