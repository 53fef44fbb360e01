"""Which way imports run, who knows about balls, and the first release's import paths."""

import importlib
import re

import numpy as np
import pytest

import bbjax
from bbjax import _moved
from bbjax.config import load_settings
from tests.helpers import ROOT

PACKAGE = ROOT / "bbjax"
SOURCES = [p for p in sorted(PACKAGE.rglob("*.*")) if p.suffix in (".py", ".html")]
LAYERS = [
    ("main",),
    ("cli",),
    ("api",),
    ("jobs",),
    ("studies",),
    ("config.reading", "config.base", "config.overrides"),
    ("training", "report"),
    ("evaluation", "runs"),
    ("models", "worlds"),
    ("nn", "data"),
]
# The list of worlds, and the released `balls` argument on its way there.
MAY_NAME_BALLS = {"worlds/__init__.py", "_moved.py", "api.py", "evaluation/scoring.py"}
MAY_NAME_BALLS |= {"cli/flags.py", "cli/commands.py", "studies/recipes.py"}


def layer_of(module):
    parts = module.split(".")
    found = (n for n, names in enumerate(LAYERS) if {parts[0], ".".join(parts[:2])} & set(names))
    return next(found, len(LAYERS))


def test_imports_run_one_way():
    upward = []
    for path in SOURCES:
        own = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        imports = re.findall(r"from bbjax\.?([\w.]*) import ([\w, ]*)", path.read_text("utf-8"))
        modules = [f"{m}.{name}".strip(".") for m, names in imports for name in names.split(", ")]
        if own not in ("__init__", "worlds.balls.released"):
            upward += [(own, module) for module in modules if layer_of(module) < layer_of(own)]
    assert upward == []


def test_only_the_balls_folder_knows_about_balls():
    names = {path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in SOURCES}
    knowing = {name for name, text in names.items() if re.search("ball|centroid", text, re.I)}
    assert {name for name in knowing if not name.startswith("worlds/balls/")} <= MAY_NAME_BALLS


@pytest.mark.parametrize("old", _moved._HOMES)
def test_an_old_import_path_leads_to_its_names(old):
    module, home = (importlib.import_module(f"bbjax.{n}") for n in (old, _moved._HOMES[old][0]))
    public = [name for name, value in vars(home).items() if callable(value) or name.isupper()]
    assert public and all(hasattr(module, name) for name in public)


def test_a_program_on_the_old_paths_runs():
    from bbjax.data.physics import World
    from bbjax.data.splits import load_clips, load_split
    from bbjax.evaluation.physics import liveliness
    from bbjax.models.rollout import rollout, weighted_mse
    from bbjax.settings import DataSettings

    assert load_clips(DataSettings(source="simulate", balls=2), "test", 1).positions.shape[2] == 2
    settings = load_settings("seq2seq:smoke", {"data.source": "simulate"})
    frames = load_split(settings, "test").read()
    np.testing.assert_allclose(load_clips(settings.data, "test").frames / 255, frames, atol=1e-6)
    assert liveliness(frames, World().balls)["ball_count"].mean() == pytest.approx(3, abs=0.2)
    assert weighted_mse(frames, frames + 2, np.ones(40)) == pytest.approx(4)
    assert rollout is bbjax.rollout
