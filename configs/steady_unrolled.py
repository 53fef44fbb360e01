"""`steady`, learning from its own predictions: the second of the bundled weights' two stages.

    bbjax train --config=steady             # the first stage, into runs/steady
    bbjax train --config=steady_unrolled    # 20 minutes of one core

Its `:quick` goes on from `steady:quick`. docs/benchmarks.md has the scores.
"""

from ml_collections import ConfigDict

from bbjax.api import read_config


def get_config(variant: str = "") -> ConfigDict:
    config = read_config(f"steady:{variant}")
    config.train.update(regime="blind", horizon=6, batch_size=8)
    config.train.update(learning_rate=0.001, decay_fraction=1.0)
    config.seed = 1  # Or it would see the first stage's clips again, in the same order.
    if variant == "":
        config.train.update(init_from="runs/steady", steps=9000, checkpoint_every=1500)
    if variant == "quick":
        config.train.update(init_from="runs/steady-quick", steps=3000)
    return config
