"""The paper's seq2seq with a second decoder, which gives the context back in reverse.

    bbjax train --config=multi_decoder          # 100 epochs: for a GPU
    bbjax train --config=multi_decoder:quick    # on patches, with a read-out; 10 minutes on 2 cores

Published: MSE 4.55 at one step and 60.37 over twenty.
"""

from ml_collections import ConfigDict

import bbjax


def get_config(variant: str = "") -> ConfigDict:
    recipe = {"regime": "curriculum", "clip_start": "first"}
    config = bbjax.base_config("encoder_decoder", variant, train=recipe)
    config.model.update(channels=(10, 10, 10, 10, 1), kernels=(7, 5, 3, 3, 3), reconstruct=True)
    if variant == "smoke":
        config.model.update(channels=(4, 1), kernels=(3, 3))
    if variant == "quick":
        config.model.update(channels=(48, 48), kernels=(3, 3), patch=6, readout=True)
        config.train.update(steps=1200, batch_size=4, level_steps=120, checkpoint_every=300)
        config.train.update(optimizer="muon", learning_rate=0.006, decay_fraction=0.6)
    return config
