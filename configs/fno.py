"""The Fourier neural operator, a baseline for simulations, trained as `emulator` is.

bbjax train --config=fno:quick --config.data.path=well/
"""

from ml_collections import ConfigDict

import bbjax


def get_config(variant: str = "") -> ConfigDict:
    config = bbjax.base_config("fno", variant)
    if variant == "smoke":
        config.model.update(width=4, blocks=1, modes=3)
        config.train.update(optimizer="adam", warmup_steps=2)
    if variant == "quick":
        config.model.width = 20  # The paper's for Navier-Stokes.
    return config
