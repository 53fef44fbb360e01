"""`flow`, its parts, its simulated rain, and the shipped `nowcast`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import bbjax
from bbjax.datasets.rain.simulation import Rain
from bbjax.datasets.world import generators
from bbjax.evaluation.optical_flow import extrapolate
from bbjax.metrics.fields import csi_sums, radial_spectrum
from bbjax.models.flow import losses, planes
from bbjax.models.flow.motion import estimate_motion
from bbjax.runs.predictor import Predictor
from tests.helpers import drifting, untrained


def test_it_starts_as_the_last_frame_and_has_one_future():
    model, variables, _ = untrained("flow:smoke", (13, 17, 3))
    fresh, context = Predictor(model, variables), drifting(1, 4, 13, 17, 3) / 255
    np.testing.assert_allclose(fresh.predict(context, 2), context[:, [3, 3]], atol=1e-6)
    assert not fresh.stochastic


def test_the_warp_is_scipys_shift():
    plane = np.random.default_rng(0).random((9, 11), np.float32)
    shift = np.broadcast_to(np.float32([1.25, -2.5]).reshape(1, 2, 1, 1), (1, 2, 9, 11))
    expected = ndimage.shift(plane, (1.25, -2.5), order=1, mode="nearest")
    np.testing.assert_allclose(planes.warped(plane[None, None], shift)[0, 0], expected, atol=1e-6)


def test_the_motion_is_found_around_a_hole():
    scene = ndimage.gaussian_filter(np.random.default_rng(0).random((64, 64)), 2, mode="wrap") * 4
    frames = np.float32(
        [ndimage.shift(scene, (4.5 * t, -1.25 * t), mode="grid-wrap") for t in range(3)]
    )
    seen = np.ones(frames.shape, bool)
    frames[:, 24:36, 24:36], seen[:, 24:36, 24:36] = 2, False
    guide = jax.jit(estimate_motion, static_argnums=2)(frames[None], seen[None], 4).guide[0]
    np.testing.assert_allclose(4 * np.median(guide, (1, 2)), [4.5, -1.25], atol=0.1)


def test_its_losses_are_the_scores_and_ignore_what_is_missing():
    first, second, truth = np.random.default_rng(0).random((3, 1, 1, 16, 16, 1), np.float32)
    truth[:, :, :4] = np.nan
    hits, either = csi_sums(first[..., 0], truth[..., 0], 0.5)[0, 0]
    assert losses.smooth_csi(first, truth, (0.5,)) == pytest.approx(hits / either, rel=0.01)

    def total(pair):
        return (losses.pooled_crps(pair, truth) + losses.smooth_csi(pair[:1], truth, (0.5,))).sum()

    gradient = jax.jit(jax.grad(total))(jnp.concatenate([first, second]))
    assert not gradient[:, :, :4].any() and np.isfinite(gradient).all() and gradient[:, :, 4:].all()


@pytest.fixture(scope="module")
def rain():
    return np.stack([Rain().rates(rng, 10, 64) for rng in generators(0, "test", 12)])


def test_the_simulated_rain_is_patchy_skewed_and_strongest_at_large_scales(rain):
    wet = rain[rain > 0]
    assert 0.1 < len(wet) / rain.size < 0.7 and wet.mean() > 1.5 * np.median(wet)
    assert np.isnan(rain).any() and (np.isnan(rain) == np.isnan(rain[:, :1])).all()
    power = radial_spectrum(np.log1p(np.nan_to_num(rain[:, 0, ..., 0]))).mean(0)
    assert -4 < np.polyfit(np.log(np.arange(2, 24)), np.log(power[2:24]), 1)[0] < -1.5


def test_nowcast_beats_the_baselines_on_rain_that_it_never_saw(rain):
    model, truth = bbjax.load("nowcast"), rain[:, 4:]
    scaled = model.scale.to_unit(rain[:, :4])
    futures = [model.forecast(rain[:, :4], 6), model.scale.from_unit(extrapolate(scaled, 6))]
    futures.append(rain[:, [3] * 6])
    errors = [np.nanmean(np.square(future - truth)) for future in futures]
    skills = [np.divide(*csi_sums(f[..., 0], truth[..., 0], 1).sum((0, 1))) for f in futures]
    assert errors[0] < min(errors[1:]) and skills[0] > max(skills[1:]) + 0.02
