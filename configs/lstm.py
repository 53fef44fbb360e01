"""The paper's dense LSTM on flat frames: 133.9 million parameters.

    bbjax train --config=lstm          # 30 epochs: for a GPU
    bbjax train --config=lstm:quick    # a narrow one with a read-out; 10 minutes on 2 cores

Published: MSE 111.09 at one step and 111.11 over twenty, which is worse than a blank frame.
"""

from ml_collections import ConfigDict

import bbjax


def get_config(variant: str = "") -> ConfigDict:
    recipe = {"steps": 11_250, "context": 4, "horizon": 36, "regime": "curriculum"}
    config = bbjax.base_config("stacked", variant, train=recipe | {"select": "one_step"})
    config.model.update(channels=(2048, 1024, 1024, 3600), kernels=())
    if variant == "smoke":
        config.model.update(channels=(16, 16), readout=True)
        config.train.horizon = 6
    if variant == "quick":
        config.model.update(channels=(256, 256), readout=True)
        config.train.update(steps=1800, horizon=8, level_steps=600, decay_fraction=0.4)
    return config
