"""Long-horizon video prediction in JAX. Videos are `[N, T, H, W, C]` floats in [0, 1]."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bbjax.config import base_config
    from bbjax.data.simulation import simulate
    from bbjax.evaluation.scoring import score
    from bbjax.models.base import Lesson, Model
    from bbjax.training.trained import load

__version__ = "0.1.0"
__all__ = ["Lesson", "Model", "base_config", "load", "score", "simulate"]

# Each name is imported on first use, so that `bbjax --help` does not wait for JAX.
_HOMES = {
    "Lesson": "models.base",
    "Model": "models.base",
    "base_config": "config",
    "load": "training.trained",
    "score": "evaluation.scoring",
    "simulate": "data.simulation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bbjax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bbjax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
