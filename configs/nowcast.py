"""`nowcast`: `flow` for rain radar, trained on simulated rain alone.

    bbjax train --config=nowcast                                  # 26 minutes of one core
    bbjax train --config=nowcast:tune --config.data.path=radar    # fine-tunes the shipped weights

docs/flow.md has the scores.
"""

import numpy as np
from ml_collections import ConfigDict

import bbjax
from bbjax.datasets.rain.simulation import Rain

_RATES = (0.5, 1.0, 2.0, 4.0)  # In mm/h.


def get_config(variant: str = "") -> ConfigDict:
    recipe = {
        "steps": 6000,
        "batch_size": 4,
        "context": 4,
        "horizon": 12,
        "augment": True,
        "crop": 128,
        "optimizer": "soap",
        "learning_rate": 0.002,
        "warmup_steps": 50,
        "decay_fraction": 0.7,
        "clip_norm": 1.0,
        "average": 0.99,
        "select": "last",
        "validation_videos": 32,
        "log_every": 200,
        "checkpoint_every": 1000,
    }
    data = {"source": "rain", "size": 128, "frames": 16, "train_videos": 3000}
    data |= {"validation_videos": 200, "test_videos": 200}
    scoring = {"context": 4, "horizon": 12, "window_stride": 6, "long_videos": 0}
    scoring |= {"thresholds": "1,5", "samples": 8}
    if variant == "tune":
        recipe |= {"init_from": "nowcast", "steps": 400, "learning_rate": 3e-4, "select": "rollout"}
        recipe |= {"log_every": 50, "checkpoint_every": 100, "decay_fraction": 1.0}
        variant = ""
    config = bbjax.base_config("flow", variant, train=recipe, data=data, eval=scoring)
    rain = Rain.scale.channels[0]
    levels = tuple(round(float(rain.to_unit(np.array(rate))), 4) for rate in _RATES)
    config.model.update(levels=levels, level_weight=0.25, ensemble=True)
    if variant == "smoke":
        config.data.size = 32
        config.model.width = 8
        config.train.update(optimizer="adam", warmup_steps=2)
        config.eval.update(samples=2, long_videos=0)
    if variant == "quick":
        config.data.train_videos = 800
        config.train.steps = 1500
        config.eval.long_videos = 0
    return config
