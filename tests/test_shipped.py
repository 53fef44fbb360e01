"""The weights that come with the package, on test videos."""

import dataclasses

import numpy as np
import pytest
from bbjax.data.splits import load_clips

import bbjax
from bbjax.config.keys import DataSettings
from bbjax.config.reading import load_settings
from bbjax.runs.predictor import Predictor
from bbjax.runs.trained import BUNDLED_DIR, open_trained
from bbjax.worlds.balls.tracking import liveliness


@pytest.fixture(scope="module")
def videos():
    return load_clips(DataSettings(source="simulate"), "test", 96).frames / np.float32(255)


def test_it_is_small_and_its_config_is_in_the_repository():
    assert (BUNDLED_DIR / "steady.npz").stat().st_size < 5e6
    stored, bundled = open_trained("steady").recipe.settings, load_settings("steady_unrolled")
    assert (stored.model, stored.train, stored.data) == (bundled.model, bundled.train, bundled.data)


def test_it_beats_the_paper(videos):
    scores = bbjax.score(bbjax.load("steady").predict(videos[:, :10]), videos[:, 10:30])
    assert scores["mse"][:, 0].mean() < 0.3
    assert scores["mse"].mean() < 12 and scores["centroid_distance"].mean() < 6


def test_after_2000_frames_it_still_looks_like_the_truth(videos):
    pieces = bbjax.load("steady").stream(videos[:8, :10], 2000)
    late = liveliness(np.concatenate([f for _, at, f in pieces if at >= 1800], axis=1), 3)
    true = liveliness(videos, 3)
    assert late["right_count"].mean() > 0.9
    assert late["brightness"].mean() == pytest.approx(true["brightness"].mean(), rel=0.1)
    for name in ("motion_1", "motion_20"):
        assert late[name].mean() == pytest.approx(true[name].mean(), rel=0.3)


def test_the_governor_leaves_the_first_frames_almost_alone(videos):
    governed = bbjax.load("steady")
    free = Predictor(dataclasses.replace(governed.model, governor=0.0), governed.variables)
    futures = [model.predict(videos[:16, :10], 3) for model in (governed, free)]
    assert 0 < bbjax.score(*futures)["mse"].mean() < 0.01
