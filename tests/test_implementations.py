"""Every way to save time or memory gives what the plain way does."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bbjax
from bbjax.api.configs import load_settings
from bbjax.datasets.opening import open_dataset
from bbjax.datasets.scaling import Channel, Scale
from bbjax.datasets.trajectories import Trajectories, Video, videos_in
from bbjax.models import build_model
from bbjax.nn.cells import Stack
from bbjax.nn.convolution import plain_convolution
from bbjax.nn.kernels.depthwise import cpu_depthwise, plain_depthwise
from bbjax.nn.kernels.spectral import Packing
from bbjax.nn.kernels.winograd import suits_winograd, winograd
from bbjax.nn.rollout import rollout
from bbjax.runs.predictor import Predictor
from bbjax.training import dispatch, memory, pipeline, progress
from bbjax.training.batches import Batches, finish
from bbjax.training.devices import training_mesh
from bbjax.training.gradient import make_gradient
from bbjax.training.pipeline import make_pipeline
from bbjax.training.regimes import lesson_for
from bbjax.training.step import fresh_state
from tests.helpers import (
    TINY,
    assert_close,
    drifting,
    flags,
    normal,
    rows,
    shaken,
    untrained,
    weights_like,
    with_any_weights,
)

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("shape", "size"),
    [((2, 60, 9, 3), 7), ((3, 17, 20, 1), 1), ((1, 16, 5, 2), 3), ((2, 17, 7, 2), 17)],
)
def test_the_spectral_convolution_has_the_plain_ones_values_and_gradients(shape, size):
    packing = Packing(*shape[:3])

    def spectral(x, kernel):
        # The rows that pad the last strip hold anything in a rollout.
        packed = packing.pack(x - 1) + 1
        return packing.unpack(packing.convolution(kernel)(packed))

    def results(convolution):
        loss = jax.value_and_grad(lambda *a: jnp.sin(convolution(*a)).mean(), (0, 1))
        return jax.jit(loss)(normal(*shape), normal(size, size, shape[-1], 4) / size)

    assert_close(results(spectral), results(plain_convolution), 1e-4)


@pytest.mark.parametrize(
    ("implementation", "readout", "size"),
    [
        ("spectral", False, (16, 19)),
        ("spectral", True, (16, 19)),
        ("tiled", False, (16, 18)),
        ("tiled", True, (17, 19)),
    ],
)
def test_a_packed_rollout_equals_the_cell_in_a_python_loop(implementation, readout, size):
    stack = Stack((3, 2), (7, 3), readout, implementation=implementation)
    truth, own_input = normal(2, 3, *size, 2), np.array([False, True, False])
    start = stack.zero_state(truth[:, 0]), truth[:, 0]
    bound = stack.bind(
        shaken(
            jax.tree.map(lambda a: np.zeros(a.shape), jax.eval_shape(stack.init, KEY, *start)), 0.1
        )
    )
    assert bound.layout(start[1]).arguments(None)

    def in_a_loop():
        state, last = start
        for time, own in enumerate(own_input):
            state, last = bound(state, last if own else truth[:, time])
        return state, last

    carry, _ = jax.jit(lambda: rollout(bound, start, 3, truth, own_input))()
    assert_close(carry, jax.jit(in_a_loop)(), 1e-4)


@pytest.mark.parametrize(
    ("config", "keys"),
    [
        ("convlstm", {"train.regime": "sampled", "train.level_steps": 6, "train.remat": True}),
        ("multi_decoder", {"train.regime": "curriculum", "model.kernels": "5,3"}),
        ("bottleneck", {"train.regime": "growing"}),
    ],
)
def test_the_tiled_convlstm_has_the_plain_ones_loss_and_gradient(config, keys):
    settings = load_settings(f"{config}:smoke", keys | {"train.context": 2, "train.horizon": 5})
    model, train = build_model(settings.model, (17, 16, 1)), settings.train
    clips = drifting(2, train.clip_frames, 17, 16, 1) / np.float32(255)
    given = weights_like(model, settings), clips, lesson_for(train, jnp.int32(2), KEY)
    tiled, plain = (
        jax.jit(make_gradient(model.clone(implementation=name), train, None)).lower(*given)
        for name in ("tiled", "plain")
    )
    assert "x9x8x" in tiled.as_text() and "x9x8x" not in plain.as_text()
    assert_close(tiled.compile()(*given), plain.compile()(*given), 1e-4)


@pytest.mark.parametrize("config", ["lstm:smoke", "seq2seq_lstm:smoke"])
def test_dense_cells_take_one_product_over_all_frames_for_the_plain_gradient(config):
    settings = load_settings(config, {"train.context": 7, "train.horizon": 4})
    model, train = build_model(settings.model, (5, 5, 1)), settings.train
    clips = drifting(13, train.clip_frames, 5, 5, 1) / np.float32(255)
    given = weights_like(model, settings), clips, lesson_for(train, jnp.int32(2), KEY)
    deferred, plain = (
        jax.jit(make_gradient(model.clone(implementation=name), train, None)).lower(*given)
        for name in ("deferred", "plain")
    )
    rows = f"<{13 * (10 if config == 'lstm:smoke' else 7)}x"
    assert rows in deferred.as_text() and rows not in plain.as_text()
    assert_close(deferred.compile()(*given), plain.compile()(*given), 1e-4)


def test_pgn_takes_one_product_over_all_frames_for_the_same_gradient():
    model, variables, settings = with_any_weights("pgn:smoke", (6, 6, 1))
    train, clips = settings.train, drifting(13, settings.train.clip_frames, 6, 6, 1) / 255.0
    found = []
    for remat in (False, True):  # With it, each step takes its own gradient.
        given = variables, clips, lesson_for(train, jnp.int32(2), KEY).replace(remat=remat)
        lowered = jax.jit(make_gradient(model, train, None)).lower(*given)
        assert (f"<{13 * (train.clip_frames - 1)}x" in lowered.as_text()) != remat
        found.append(lowered.compile()(*given))
    assert_close(*found, 1e-4)


def gradient_program(config, overrides):
    size = 48 if "steady" in config else 16  # Or its weights would be most of its memory.
    model, variables, settings = untrained(config, (size, size, 1), overrides)
    clips = bbjax.simulate(2, settings.train.clip_frames, size=size).frames
    arguments = variables, clips, lesson_for(settings.train, jnp.int32(3), KEY)
    with jax.default_matmul_precision(settings.precision):
        program = jax.jit(make_gradient(model, settings.train, None)).lower(*arguments).compile()
    return program(*arguments), program.memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize(
    ("config", "own"),
    [
        ("multi_decoder:smoke", {}),
        (
            "steady_unrolled:smoke",
            {"model.noise": "0", "model.fine_blocks": "0", "model.coarse_blocks": "0"},
        ),
    ],
)
def test_remat_and_accumulation_save_memory_and_keep_the_gradient(config, own):
    expected, size = gradient_program(config, own)
    for saving in ({"train.remat": "true"}, {"train.accumulate": "2"}):
        found, smaller = gradient_program(config, own | saving)
        assert_close(found, expected, 1e-3)
        assert smaller < size


@pytest.mark.parametrize("config", ["convlstm:smoke", "lstm:smoke", "pgn:smoke"])
def test_bfloat16_rounds_the_products_and_keeps_float32_weights(config):
    exact, rounded = (
        gradient_program(config, {"precision": p})[0] for p in ("highest", "bfloat16")
    )
    assert 0 < abs(rounded[0]["loss"] / exact[0]["loss"] - 1) < 0.02
    assert_close(rounded[1], exact[1], 0.3)
    assert {leaf.dtype for leaf in jax.tree.leaves(rounded)} == {np.dtype("float32")}


def on_the_host(batches, step):
    choice, _ = batches.choose(step)
    clips = enumerate(batches.videos.to_unit(batches.raw(choice)))
    return np.stack([finish(x, jax.tree.map(lambda a, n=n: a[n], choice)) for n, x in clips])


def fed(videos, step, **keys):
    keys = {f"train.{k}": v for k, v in ({"batch_size": 8, "clip_start": "random"} | keys).items()}
    settings = load_settings(
        "seq2seq:smoke", {k.replace("train.noise", "data.noise"): v for k, v in keys.items()}
    )
    feed = make_pipeline(videos, settings, training_mesh(settings.train))
    request = jax.tree.map(lambda rows: rows[1], feed.requests(range(step - 1, step + 1)))
    return (
        jax.jit(feed.cut)(feed.stored, request),
        on_the_host(Batches(videos, settings), step),
        feed,
    )


@pytest.mark.parametrize("way", ["device", "host"])
@pytest.mark.parametrize(
    ("kind", "offset", "scale", "keys"),
    [
        ("u1", 0, None, {"augment": True}),
        (">u2", 0, None, {"augment": True, "vary": True, "crop": 8}),
        ("f2", 0, Scale((Channel("rain", "", 0, 255, 2.0),) * 3), {}),
        ("f8", 1e12, Scale((Channel("time", "", 1e12, 1e12 + 255),) * 3), {}),
    ],
)
def test_batches_finished_on_the_device_are_the_hosts(way, kind, offset, scale, keys, monkeypatch):
    monkeypatch.setattr(pipeline, "_fits", lambda *_: way == "device")
    array = (drifting(3, 30, 9, 11, 3 if scale else 4) + offset).astype(kind)
    items = [Video(array, "NTHWC", length, index, 2) for index, length in enumerate((17, 28, 20))]
    found, expected, feed = fed(Trajectories(items, (9, 11, 3), (10, 200), scale=scale), 5, **keys)
    np.testing.assert_allclose(found, expected, atol=2e-6)
    assert expected.std() > 0.1
    assert way == "host" or feed.stored[0].itemsize == min(4, array.itemsize)


def test_the_devices_noise_has_its_deviation_and_is_new_for_each_clip_and_step():
    grey = Trajectories(
        videos_in(np.full((2, 16, 8, 8), 100, np.uint8), "NTHW"), (8, 8, 1), (0, 200)
    )
    first, second = (fed(grey, step, noise=0.1)[0] - 0.5 for step in (1, 2))
    assert first.std() == pytest.approx(0.1, rel=0.03)
    assert max(abs((first * second).mean()), abs((first[0] * first[1]).mean())) < 0.001


def values_and_gradients(function, *arguments):
    loss = jax.value_and_grad(lambda *a: jnp.sin(function(*a)).mean(), (0, 1))
    return jax.jit(loss)(*arguments)


@pytest.mark.parametrize("grid", [(5, 10), (11, 4)])
def test_the_winograd_convolution_has_the_plain_ones_values_and_gradients(grid):
    def packed(x, kernel):
        return jnp.moveaxis(winograd(kernel, *grid)(jnp.moveaxis(x, 0, 2)), 2, 0)

    given = normal(2, *grid, 3), normal(3, 3, 3, 4) / 3
    assert_close(*(values_and_gradients(f, *given) for f in (packed, plain_convolution)), 1e-4)


def test_steady_predicts_a_batch_in_that_form_as_it_does_one_video():
    model, variables, _ = untrained("steady:smoke", (30, 42, 1))
    predict, videos = Predictor(model, variables).predict, drifting(8, 3, 30, 42, 1) / 255
    assert suits_winograd(8, 5, 7) and not suits_winograd(1, 5, 7)
    np.testing.assert_allclose(predict(videos, 2)[3:4], predict(videos[3:4], 2), atol=1e-4)


def test_batches_that_are_predicted_side_by_side_come_as_they_do_one_by_one(monkeypatch):
    model, variables, _ = untrained("steady_ensemble:smoke", (12, 12, 1))
    videos, found = drifting(37, 3, 12, 12, 1) / 255, []
    for cores in (1, 3):
        monkeypatch.setattr("bbjax.runs.predictor.cores", lambda cores=cores: cores)
        found.append(list(Predictor(model, variables).stream(videos, 101, seed=1, samples=1)))
    assert [piece[:2] for piece in found[1]] == [(n, t) for n in (0, 16, 32) for t in (0, 100)]
    np.testing.assert_equal(*found)


def test_the_depthwise_convolution_has_the_plain_ones_values_and_gradients():
    given = normal(2, 7, 4, 3), normal(3, 3, 1, 3)
    forms = (lambda x, k, f=f: f(x, k, 3) for f in (cpu_depthwise, plain_depthwise))
    assert_close(*(values_and_gradients(form, *given) for form in forms), 1e-5)


def test_neither_where_videos_stay_nor_the_steps_in_a_dispatch_change_a_run(
    cli, tmp_path, tiny_run, monkeypatch
):
    monkeypatch.setattr(dispatch, "_DISPATCH_SECONDS", 1e9)
    monkeypatch.setattr(dispatch, "_FEWEST_SAVED", 1)
    monkeypatch.setattr(pipeline, "steps_in_a_dispatch", lambda: 8)  # As on a GPU.
    monkeypatch.setattr(pipeline, "_fits", lambda *_: True)
    with mock.patch.object(progress.Progress, "tick") as tick:
        cli(*TINY, "--workdir=a", *flags(train={"log_every": 6}))
    assert [call.args[0] for call in tick.call_args_list] == [1] * 6 + [6]
    means = np.reshape([row["loss"] for row in rows(tiny_run)], (2, 3)).mean(1)
    assert [row["loss"] for row in rows(tmp_path / "a")] == pytest.approx(means, rel=1e-5)
    assert_close(bbjax.load("a").variables, bbjax.load(tiny_run).variables, 1e-4)


def test_soap_refreshes_at_the_same_steps_when_the_host_picks_them(monkeypatch):
    keys = {"train.optimizer": "soap", "train.steps": 42, "data.size": 8}
    settings = load_settings("convlstm:smoke", keys | {"train.context": 1, "train.horizon": 1})
    source, mesh = open_dataset(settings), training_mesh(settings.train)
    model, found = build_model(settings.model, source.frame_shape), []
    monkeypatch.setattr(dispatch, "_FEWEST_SAVED", 1)
    for most in (1, 256):
        monkeypatch.setattr(pipeline, "steps_in_a_dispatch", lambda most=most: most)
        state, ticks = fresh_state(model, settings), []
        steps = dispatch.Dispatcher(
            model, settings, mesh, pipeline.pipeline_for(source, settings, mesh), state
        )
        steps.start_from(state)
        steps.set_pace(1e-6)
        steps.run_to(42, ticks.append, lambda: False)
        found.append(steps.state.variables)
    assert ticks == [1] * 21 + [19, 1, 1]
    assert_close(*found, 1e-4)


def test_a_step_too_large_for_the_machine_names_the_settings(refusal, monkeypatch):
    monkeypatch.setattr(memory, "_physical_bytes", lambda: 50_000)
    message = refusal(*TINY, "--workdir=a")
    assert "train.remat" in message and "train.accumulate" in message


def test_a_failed_allocation_names_them_too():
    with pytest.raises(ValueError, match=r"train\.remat"), memory.explaining_exhaustion():
        jnp.zeros((2**24, 2**24)).block_until_ready()


def test_a_model_may_say_how_many_clips_a_cpu_takes_at_once():
    class Hinted(bbjax.Model):
        averages_clips, cpu_pass_clips = True, 2

        def loss(self, clips, lesson):
            return clips.mean(), {"clips": len(clips)}

    train = load_settings("seq2seq:smoke").train
    lesson, gradient_of = (
        lesson_for(train, jnp.int32(0), KEY),
        make_gradient(Hinted(()), train, None),
    )
    assert gradient_of({"params": {}}, normal(6, 3), lesson)[0]["clips"] == 2
