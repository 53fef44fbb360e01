"""The slot model as a user meets it: its guide, and its bundled weights against the simulator."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import bbjax
from bbjax.projects.objects.slots.model import Slots
from tests.helpers import rows
from tests.test_guides import follow

CONTEXT = 10


@pytest.fixture(scope="module")
def scenes():
    """The bundled model, its state after the context of new videos, and the truth."""
    model = bbjax.load("objects")
    truth = bbjax.simulate(3, CONTEXT + 10, seed=7, source="shapes")
    return model, jax.jit(model.start)(truth.frames[:, :CONTEXT]), truth


@pytest.fixture(scope="module")
def roll(scenes):
    """Returns a function from a state to its objects' positions, velocities and presence."""
    model = scenes[0]

    def one_step(state, _):
        state, _ = model.step(state)
        return state, model.objects(state)._replace(mask=None)

    return jax.jit(lambda state: jax.lax.scan(one_step, state, length=500)[1])


def test_the_bundled_model_finds_the_simulators_objects_and_predicts_them(scenes, roll):
    model, state, truth = scenes
    things, future = jax.jit(model.objects)(state), roll(state)
    errors = []
    for video, positions in enumerate(truth.positions):
        positions = positions[:, np.isfinite(positions[0, :, 0])]
        found = np.flatnonzero(things.present[video])
        assert len(found) == positions.shape[1]
        apart = np.linalg.norm(
            positions[CONTEXT - 1, :, None] - things.position[video, found][None], axis=-1
        )
        _, order = linear_sum_assignment(apart)
        assert apart[np.arange(len(found)), order].max() < 0.25
        errors += list(
            np.linalg.norm(future.position[9, video, found[order]] - positions[-1], axis=-1)
        )
    assert np.median(errors) < 1  # They travel 10 to 20 pixels.
    stands_out = np.abs(truth.frames[:, CONTEXT - 1] - truth.frames[:1, :1, 0, :1]).max(-1) > 0.3
    assert np.mean((things.mask.sum(1) > 0.5) != stands_out) < 0.01


def test_a_rollout_keeps_its_objects_and_follows_an_edit(scenes, roll):
    model, state, _ = scenes
    things = jax.jit(model.objects)(state)
    edit = jax.jit(model.edit)

    def late_speed(state, present):
        future = roll(state)
        assert (future.present[-1] == present).all()
        assert (np.abs(future.position[-1][present] - 32) < 32).all()
        return np.linalg.norm(future.velocity[-200:, present], axis=-1).mean()

    speeds = np.linalg.norm(things.velocity, axis=-1)
    plain = late_speed(state, things.present)
    assert plain == pytest.approx(speeds[things.present].mean(), rel=0.2)
    slower = edit(state, velocity=things.velocity / 2, present=things.present)
    assert late_speed(slower, things.present) == pytest.approx(plain / 2, rel=0.2)
    alone = things.present & (things.present.cumsum(1) == 1)
    one_left = edit(state, velocity=things.velocity, present=alone)
    assert late_speed(one_left, alone) == pytest.approx(speeds[alone].mean(), rel=0.1)
    all_slots = edit(state, velocity=things.velocity, present=np.ones_like(alone))
    assert (roll(all_slots).present[0] == things.present).all()


def test_an_object_leaves_a_wall_whenever_it_meets_it_and_even_from_inside(scenes):
    model, state, _ = scenes

    def find_rebound(x):
        present = model.objects(state).present
        alone = present & (present.cumsum(1) == 1)
        everywhere = jnp.ones((*alone.shape, 1))
        position, velocity = jnp.array([[[x, 25]]]), jnp.array([[[-1.5, 0.3]]])
        start = model.edit(
            state, position=everywhere * position, velocity=everywhere * velocity, present=alone
        )
        end = jax.lax.fori_loop(0, 12, lambda _, now: model.step(now)[0], start)
        return (model.objects(end).velocity[..., 0] * alone).sum(1)

    places = np.float32([3, *np.linspace(11, 12.5, 100)])  # The first is partly in the wall.
    rebounds = jax.jit(lambda places: jax.lax.map(find_rebound, places))(places)
    assert rebounds[0].min() > 0.5
    np.testing.assert_allclose(rebounds[1:], 1.5, rtol=0.1)


def test_it_says_when_it_cannot_explain_the_frames():
    diagnose = Slots((16, 16, 3)).diagnose
    assert not diagnose({"objects": 3, "unexplained": 0.01})
    assert "no object" in diagnose({"objects": 0, "unexplained": 1})
    assert "miss 40%" in diagnose({"objects": 8, "unexplained": 0.4})


@pytest.mark.usefixtures("blank_figures")
def test_the_guide(cli):
    smaller = {
        "simulate(600, 30,": "simulate(12, 30,",
        'source="shapes"': 'source="shapes", size=16',
        "objects:quick --config.data": "objects:smoke --config.eval.long_videos=0 --config.data",
        "horizon=1000": "horizon=20",
        "python -m tools.object_benchmark": "# ",
    }
    names = follow("objects.md", cli, smaller)
    assert names["future"].shape == (1, 20, 16, 16, 3) and np.isfinite(names["tracks"]).all()
    assert Path("tracks.png").exists() and Path("counterfactual.png").exists()
    for row in rows(Path("runs/scenes")):
        if not row["objects"]:  # A model that has found nothing must not look as if it had learnt.
            assert row["loss"] > 0.99
    assert "unexplained" in row
