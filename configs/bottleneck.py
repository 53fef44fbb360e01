"""Appendix C's multi-decoder, whose encoder hands over only two channels.

    bbjax train --config=bottleneck          # 100 epochs: for a GPU
    bbjax train --config=bottleneck:quick    # the same model, briefly; 10 minutes on 2 cores

Its last layer starts from a zero cell, so it cannot score under 11.16 on its first frame.
"""

from ml_collections import ConfigDict

import bbjax


def get_config(variant: str = "") -> ConfigDict:
    recipe = {"regime": "curriculum", "clip_start": "first"}
    config = bbjax.base_config("encoder_decoder", variant, train=recipe)
    config.model.update(channels=(10, 10, 10, 2), kernels=(3, 3, 3, 3))
    config.model.update(reconstruct=True, bottleneck=True)
    if variant == "smoke":
        config.model.update(channels=(4, 2), kernels=(3, 3))
    if variant == "quick":
        config.train.update(steps=1000, batch_size=2, level_steps=100, checkpoint_every=500)
        config.train.update(learning_rate=0.003, decay_fraction=0.4)
    return config
