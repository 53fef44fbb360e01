"""The paper's claims on models that have trained: its layers and frames, on one small budget.

    bbjax study --config=claims    # about 3 minutes of a core each

Every run learns from the same number of frames, by the paper's loss and the optimiser of the
`:cpu` recipes. It is scored with the context that it trained on. docs/paper.md has the verdicts.
"""

from typing import Any

from bbjax.studies.plan import variant_of
from bbjax.studies.recipes import SOAP_RECIPE

_STEPS, _CONTEXT, _HORIZON = 700, 3, 8
_EXPERIMENTS = {
    "forced": ("seq2seq", "forced"),
    "curriculum": ("seq2seq", "curriculum"),
    "blind": ("seq2seq", "blind"),
    "convlstm": ("convlstm", "forced"),
}


def get_config(variant: str = "") -> list[dict[str, Any]]:
    train = SOAP_RECIPE | {"steps": _STEPS, "context": _CONTEXT, "horizon": _HORIZON}
    train |= {"level_steps": _STEPS // (_HORIZON + 2), "learning_rate": 0.007}
    train |= {"decay_fraction": 0.4, "log_every": 50}
    recipe = {f"train.{key}": value for key, value in train.items()}
    recipe |= {"data.source": "simulate", "data.train_videos": _STEPS, "eval.context": _CONTEXT}
    recipe |= {"eval.videos": 96, "eval.window_stride": 7, "eval.long_videos": 0}
    recipe["model.gate_lift"] = 0.0
    suffix, recipe = variant_of(variant, full=("", recipe), smoke=(":smoke", {}))
    return [
        {
            "name": name,
            "config": model + suffix,
            "overrides": recipe | {"train.regime": regime},
            "seeds": range(3),
        }
        for name, (model, regime) in _EXPERIMENTS.items()
    ]
