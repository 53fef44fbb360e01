"""Long-horizon video prediction in JAX. Videos are `[N, T, H, W, C]` floats in [0, 1]."""

from typing import TYPE_CHECKING

from bbjax import _moved
from bbjax.errors import Interrupted, UserError
from bbjax.lazy import lazy_names

if TYPE_CHECKING:
    from bbjax.api import compare, evaluate, load, score, simulate, suite, train
    from bbjax.config.base import base_config
    from bbjax.models.base import Lesson, Model
    from bbjax.nn.convolution import Conv
    from bbjax.nn.rollout import rollout
    from bbjax.worlds.base import World

__version__ = "0.1.0"
__all__ = [
    "Conv",
    "Interrupted",
    "Lesson",
    "Model",
    "UserError",
    "World",
    "base_config",
    "compare",
    "evaluate",
    "load",
    "rollout",
    "score",
    "simulate",
    "suite",
    "train",
]

# Each name is imported on first use, so that `bbjax --help` does not wait for JAX.
__getattr__ = lazy_names(
    __name__,
    **{
        "api": ("compare", "evaluate", "load", "score", "simulate", "suite", "train"),
        "config.base": ("base_config",),
        "models.base": ("Lesson", "Model"),
        "nn.convolution": ("Conv",),
        "nn.rollout": ("rollout",),
        "worlds.base": ("World",),
    },
)
_moved.install()


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
