"""The overrides with which the bundled studies' `:cpu` variants train the paper's models."""

from typing import Any

_LEVELS = 10  # As in the paper's 100 epochs.


def on_a_cpu(steps: int) -> dict[str, Any]:
    """Small batches buy more updates, and a decaying rate makes up for their noise."""
    train = {"steps": steps, "level_steps": steps // _LEVELS, "checkpoint_every": steps // 10}
    train |= {"batch_size": 2, "log_every": steps // 100, "validation_videos": 24}
    schedule = {"learning_rate": 0.003, "decay_fraction": 0.5, "clip_norm": 1.0}
    scoring = {"videos": 400, "window_stride": 7, "long_videos": 8, "long_steps": 200}
    overrides: dict[str, Any] = {f"train.{k}": v for k, v in (train | schedule).items()}
    return overrides | {"train.clip_start": "random"} | {f"eval.{k}": v for k, v in scoring.items()}


CPU_RECIPES = {
    "convlstm": on_a_cpu(steps=6000) | {"train.context": 4, "train.horizon": 8},
    "seq2seq": on_a_cpu(steps=5500),
    "multi_decoder": on_a_cpu(steps=3500),
    "bottleneck": on_a_cpu(steps=3500),
    # The paper's own optimiser and batch, since the question is why that fails.
    "lstm": on_a_cpu(steps=400)
    | {"train.batch_size": 16, "train.context": 3, "train.horizon": 3, "train.level_steps": 134}
    | {"train.learning_rate": 0.001, "train.decay_fraction": 0.0, "train.clip_norm": 0.0}
    | {"train.checkpoint_every": 100, "eval.videos": 96},
}
