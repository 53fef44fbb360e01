"""The U-Net, a baseline for simulations, trained as `emulator` is.

bbjax train --config=unet:quick --config.data.path=well/
"""

from ml_collections import ConfigDict

import bbjax


def get_config(variant: str = "") -> ConfigDict:
    config = bbjax.base_config("unet", variant)
    config.train.learning_rate = 0.001  # It has no normalisation and no residual blocks.
    if variant == "smoke":
        config.model.update(width=4, levels=1)
        config.train.update(optimizer="adam", warmup_steps=2)
    if variant == "quick":
        config.model.update(width=16, levels=2)
    return config
