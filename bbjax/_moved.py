"""Keeps the first release's import paths working: each forwards to where its names now are."""

import importlib
import importlib.abc
import importlib.machinery
import sys
import types
from typing import Any

_NN = ("cells", "patches", "products", "symmetry", "unet")
_HOMES = {
    "settings": ["config.keys", "worlds.balls.released"],
    **{f"data.{name}": [f"data.io.{name}"] for name in ("formats", "reader", "writer")},
    "data.layouts": ["data.io.layouts", "data.io.ranges"],
    "data.physics": ["worlds.balls.dynamics", "worlds.balls.released"],
    "data.rendering": ["worlds.balls.rendering"],
    "data.simulation": ["worlds.balls.simulation", "config.keys"],
    "data.splits": ["data.recordings", "worlds.balls.released"],
    "evaluation.centroids": ["worlds.balls.detector"],
    "evaluation.oracle": ["worlds.balls.oracle"],
    "evaluation.physics": ["worlds.balls.tracking", "averages", "worlds.balls.released"],
    "evaluation.states": ["evaluation.readouts", "worlds.balls.readout"],
    **{f"models.{name}": [f"nn.{name}"] for name in _NN},
    "models.compiler": ["nn.cpu.compiler"],
    "models.convolution": ["nn.convolution", "nn.cpu.convolution"],
    "models.predictor": ["runs.predictor"],
    "models.registry": ["models"],
    "models.rollout": ["nn.rollout", "nn.losses"],
    "models.spectral": ["nn.cpu.spectral"],
    "report.published": ["worlds.balls.published"],
    "report.states": ["report.layers"],
    "studies.page": ["studies.summary"],
    "training.checkpoints": ["runs.checkpoints"],
    "training.trained": ["runs.trained"],
}


class _Forwarder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        package, _dot, name = fullname.partition(".")
        moved = package == "bbjax" and name in _HOMES
        return importlib.machinery.ModuleSpec(fullname, self) if moved else None

    def exec_module(self, module: types.ModuleType) -> None:
        for home in _HOMES[module.__name__.partition(".")[2]]:
            names = vars(importlib.import_module(f"bbjax.{home}"))
            vars(module).update({k: v for k, v in names.items() if not k.startswith("__")})


def install() -> None:
    sys.meta_path.append(_Forwarder())
