"""How the `:cpu` variants train the paper's models. docs/paper.md gives the reasons."""

from typing import Any

_LEVELS = 10  # As in the paper's 100 epochs.

# For clips of the paper's videos: SOAP on one clip at a time, with tied and averaged weights.
SOAP_RECIPE: dict[str, Any] = {
    **{"batch_size": 1, "regime": "blind", "clip_start": "random", "optimizer": "soap"},
    **{"warmup_steps": 30, "clip_norm": 1.0, "average": 0.99},
    **{"symmetric": True, "select": "last", "validation_videos": 32},
    **{"log_every": 100, "checkpoint_every": 1000},
}


def in_a_small_box(
    steps: int, context: int, horizon: int, rate: float, size: int = 40, **loss: float
) -> dict[str, Any]:
    """One of `train.stages`, on two balls with the paper's size and speed in pixels.

    In 40 x 40 they meet as often as its three do, and in a smaller box more often. The loss is the
    root of the squared error, unless `loss` says more.
    """
    box = {"size": size, "balls": 2, "radius": 72 / size, "speed": round(24.48 / size, 3)}
    sections: dict[str, dict[str, Any]] = {
        "data": box | {"train_videos": 20_000},
        "train": {"context": context, "horizon": horizon, "learning_rate": rate},
        "model": {"absolute": 0.0, "transport": 0.0, "loss_power": 0.5} | loss,
    }
    keys = {f"{s}.{key}": value for s, part in sections.items() for key, value in part.items()}
    return {"steps": steps} | keys


def on_the_papers_videos(
    steps: int, context: int, horizon: int, rate: float, decay_fraction: float, **loss: float
) -> dict[str, Any]:
    """The same for the config's own videos. The rate falls over a share of all steps so far."""
    stage = in_a_small_box(steps, context, horizon, rate, 60, **loss)
    own = {key: value for key, value in stage.items() if not key.startswith("data.")}
    return own | {"train.decay_fraction": decay_fraction}


def train_in_stages(config: Any, *stages: dict[str, Any]) -> None:
    """The last stage becomes the config's own values, so that overrides act on it."""
    last = {key: value for key, value in stages[-1].items() if key != "steps"}
    config.train.update(SOAP_RECIPE, stages=stages[:-1], steps=sum(s["steps"] for s in stages))
    config.update_from_flattened_dict(last | {"data.source": "simulate", "model.gate_lift": 0.0})
    config.eval.update(long_videos=16, long_steps=500)


def on_a_cpu(steps: int) -> dict[str, Any]:
    """Overrides for Adam. Small batches buy more updates, and a decaying rate calms their noise."""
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

# How the studies of `steady` score a run.
SHORT_PROBE: dict[str, Any] = {
    **{"eval.split": "validation", "eval.videos": 192, "eval.window_stride": 14},
    **{"eval.long_videos": 16, "eval.long_steps": 500},
}
