"""steady."""

from ml_collections import ConfigDict

import bbjax


def get_config(variant: str = "") -> ConfigDict:
    recipe = {
        "steps": 100_000,
        "batch_size": 32,
        "context": 3,
        "horizon": 1,
        "augment": True,
        "optimizer": "muon",
        "learning_rate": 0.006,
        "warmup_steps": 50,
        "decay_fraction": 0.7,
        "weight_decay": 0.01,
        "clip_norm": 1.0,
        "average": 0.99,
        "validation_videos": 400,
        "log_every": 250,
        "checkpoint_every": 5000,
    }
    config = bbjax.base_config("steady", variant, train=recipe)
    if variant == "smoke":
        config.model.update(width=16, coarse_width=16, coarse_blocks=1, head=16)
        config.train.warmup_steps = 2
    if variant == "quick":
        config.train.update(steps=12_000, checkpoint_every=2000, validation_videos=96)
    return config
