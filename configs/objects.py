"""`objects`: a slot model that learns what your objects look like, and then how they move.

    bbjax train --config=objects:quick --config.data.path=scenes.npz
    bbjax train --config=objects --config.data.source=gswm --config.data.scenario=interaction

With no data named, it learns the simulated `shapes`. docs/objects.md has the guide and the scores.
"""

from ml_collections import ConfigDict

import bbjax

_PERCEPTION_STAGE = {
    "model.learns": "perception",
    "train.batch_size": 3,
    "train.decay_fraction": 0.5,
}


def get_config(variant: str = "") -> ConfigDict:
    """Returns the whole recipe, or its `quick` or `smoke` variant."""
    recipe = {
        "steps": 42_000,  # Those of perception are the first of these.
        "batch_size": 48,
        "context": 7,
        "horizon": 4,
        "optimizer": "soap",
        "learning_rate": 0.004,
        "weight_decay": 0.05,
        "warmup_steps": 30,
        "decay_fraction": 0.65,
        "clip_norm": 1.0,
        "select": "last",
        "validation_videos": 16,
        "log_every": 500,
        "checkpoint_every": 15_000,
    }
    scoring = {"window_stride": 10, "long_videos": 16}
    config = bbjax.base_config(
        "slots", variant, train=recipe, data={"source": "shapes"}, eval=scoring
    )
    perception_steps = 2000
    if variant == "quick":
        perception_steps = 1000
        config.train.steps = 10_000
        config.model.tracking_budget = 140
    if variant == "smoke":
        perception_steps = 6
        config.model.update(slots=2, width=4, training_objects=4)
        config.train.update(optimizer="adam", warmup_steps=2, context=3, horizon=2)
    stage = {"steps": perception_steps, **_PERCEPTION_STAGE}
    if variant == "smoke":
        stage["train.batch_size"] = config.train.batch_size
    config.train.stages = (stage,)
    return config
