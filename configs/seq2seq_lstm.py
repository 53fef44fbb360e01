"""An encoder and a decoder of dense cells, which the paper lacked the memory to try.

bbjax train --config=seq2seq_lstm          # 268 million parameters: for a GPU
bbjax train --config=seq2seq_lstm:quick    # narrow, with a read-out; 10 minutes on 2 cores
"""

from ml_collections import ConfigDict

import bbjax


def get_config(variant: str = "") -> ConfigDict:
    recipe = {"regime": "blind", "clip_start": "first"}
    config = bbjax.base_config("encoder_decoder", variant, train=recipe)
    config.model.update(channels=(2048, 1024, 1024, 3600), kernels=())
    if variant == "smoke":
        config.model.update(channels=(16, 16), readout=True)
    if variant == "quick":
        config.model.update(channels=(256, 256), readout=True)
        config.train.update(steps=1400, level_steps=175, decay_fraction=0.4)
    return config
