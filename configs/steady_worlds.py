"""`steady_worlds`: one model for all of the suite's balls, with no rule about any of them.

    bbjax train --config=steady_worlds    # the bundled weights

docs/benchmarks.md has the scores.
"""

from typing import Any

from ml_collections import ConfigDict

import bbjax

_WORLDS = "paper,crowded,gravity,curtain,forces,mixed,hurried,friction,curtain,forces,crowded"


def _sight(steps: int, context: int, horizon: int, rate: float, falls: float) -> dict[str, Any]:
    train = {"batch_size": 2, "context": context, "horizon": horizon}
    train |= {"learning_rate": rate, "decay_fraction": falls}
    keys = {"steps": steps, "model.learns": "sight", "model.training_slots": 7}
    return keys | {f"train.{key}": value for key, value in train.items()}


def get_config(variant: str = "") -> ConfigDict:
    recipe = {
        "steps": 19_000,
        "batch_size": 4,
        "context": 10,
        "horizon": 14,
        "augment": True,
        "optimizer": "soap",
        "learning_rate": 0.002,
        "warmup_steps": 50,
        "decay_fraction": 0.5,
        "clip_norm": 1.0,
        "average": 0.99,
        "select": "last",
        "validation_videos": 44,
        "log_every": 250,
        "checkpoint_every": 2000,
    }
    data = {"source": "blend", "frames": 30, "train_videos": 16_000}
    config = bbjax.base_config("objects", variant, train=recipe, data=data)
    config.data.worlds = _WORLDS
    config.model.update(learns="motion", loss_power=0.7)
    rough = {"model.loss_power": 1.0, "train.learning_rate": 0.005, "train.decay_fraction": 0.2}
    if variant == "":
        config.train.stages = (
            _sight(3000, 4, 3, rate=0.003, falls=0.4),
            {"steps": 3000, **rough},
            _sight(2000, 10, 4, rate=0.0015, falls=0.2),  # Now with the motion that it will meet.
        )
    if variant == "smoke":
        config.model.update(learns="both", slots=2, training_slots=2, width=4)
        config.train.update(optimizer="adam", warmup_steps=2, context=3, horizon=2)
    if variant == "quick":
        config.data.train_videos = 4000
        config.train.update(steps=4000, learning_rate=0.005, decay_fraction=0.3)
        config.train.stages = (_sight(2000, 4, 3, rate=0.003, falls=0.4),)
        config.model.loss_power = 1.0
    return config
