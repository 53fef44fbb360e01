"""The paper's sequence-to-sequence ConvLSTM, its best model over twenty steps.

    bbjax train --config=seq2seq          # the paper's 100 epochs: for a GPU
    bbjax train --config=seq2seq:cpu      # the bundled weights: 45 minutes of a core, then scoring
    bbjax train --config=seq2seq:quick    # other layers, on patches: 10 minutes on 2 cores

Published: MSE 1.34 at one step and 27.13 over twenty. docs/results.md has the measured scores.
"""

from ml_collections import ConfigDict

import bbjax
from bbjax.studies.recipes import finish_on_the_papers_videos, in_a_small_box


def get_config(variant: str = "") -> ConfigDict:
    # The paper's Table 4 says "forced", but its released decoder always feeds itself.
    recipe = {"regime": "blind", "clip_start": "first"}
    config = bbjax.base_config("encoder_decoder", "" if variant == "cpu" else variant, train=recipe)
    if variant == "smoke":
        config.model.update(channels=(4, 1), kernels=(3, 3))
    if variant == "quick":
        config.model.update(channels=(48, 48), kernels=(3, 3), patch=6, readout=True)
        config.train.update(steps=2400, batch_size=4, context=6, horizon=14, level_steps=170)
        config.train.update(optimizer="muon", learning_rate=0.006, clip_norm=1.0)
        config.train.update(decay_fraction=0.6, checkpoint_every=400, augment=True)
    if variant == "cpu":
        whole_balls = {"absolute": 0.5, "transport": 0.3}
        stages = [
            in_a_small_box(steps=4000, context=3, horizon=8, rate=0.007),
            in_a_small_box(steps=4000, context=5, horizon=14, rate=0.005, **whole_balls),
            in_a_small_box(steps=3000, context=10, horizon=16, rate=0.003, **whole_balls),
        ]
        finish_on_the_papers_videos(config, stages, steps=1500, context=10, horizon=20)
        config.model.update(whole_balls, loss_power=0.5)
    return config
