"""Every way to save time or memory gives what the plain way does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bbjax
from bbjax.config.reading import load_settings
from bbjax.data.batches import Batches
from bbjax.data.videos import Video, Videos
from bbjax.nn.cells import Stack
from bbjax.nn.convolution import plain_convolution
from bbjax.nn.cpu.spectral import Packing
from bbjax.nn.rollout import rollout
from bbjax.training import feeds, memory, stepper
from bbjax.training.devices import training_mesh
from bbjax.training.feeds import make_feed
from bbjax.training.gradient import make_gradient
from bbjax.training.regimes import lesson_for
from tests.helpers import TINY, assert_close, drifting, flags, rows, untrained
from tests.test_layers import KEY, normal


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


@pytest.mark.parametrize("readout", [False, True])
def test_a_packed_rollout_equals_the_cell_in_a_python_loop(readout):
    stack, truth = Stack((3, 2), (5, 3), readout), normal(2, 3, 16, 19, 2)
    own_input = np.array([False, True, False])
    state, last = start = stack.zero_state(truth[:, 0]), truth[:, 0]
    bound = stack.bind(jax.jit(stack.init)(KEY, *start))
    assert bound.layout(last).arguments
    carry, _ = jax.jit(lambda: rollout(bound, start, 3, truth, own_input))()
    for time, own in enumerate(own_input):
        state, last = bound(state, last if own else truth[:, time])
    assert_close(carry, (state, last), 1e-4)


def gradient_program(config, overrides):
    model, variables, settings = untrained(config, (16, 16, 1), overrides)
    clips = bbjax.simulate(2, settings.train.clip_frames, size=16).frames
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


@pytest.mark.parametrize("width", [8, 11])
def test_batches_cut_on_the_device_are_the_hosts(width, monkeypatch):
    monkeypatch.setattr(feeds, "steps_in_a_dispatch", lambda: 4)
    array = drifting(3, 30, 8, width, 4)
    items = [Video(array, "NTHWC", length, index, 2) for index, length in enumerate((17, 28, 20))]
    videos = Videos(items, (8, width, 3), (10, 200))
    overrides = {"train.feed": "device", "train.augment": "true", "train.clip_start": "random"}
    settings = load_settings("seq2seq:smoke", overrides | {"train.batch_size": "8"})
    feed = make_feed(videos, settings, training_mesh(settings.train))
    assert feed.stored[0].dtype == np.uint8
    for step, request in zip(range(5, 9), feed.requests(range(5, 9)), strict=False):
        clips = jax.jit(feed.cut)(feed.stored, request)
        np.testing.assert_allclose(clips, Batches(videos, settings)(step), atol=1e-6)


def test_neither_the_feed_nor_the_steps_in_a_dispatch_change_a_run(
    cli, tmp_path, tiny_run, monkeypatch
):
    monkeypatch.setattr(stepper, "_DISPATCH_SECONDS", 1e9)
    monkeypatch.setattr(feeds, "steps_in_a_dispatch", lambda: 8)  # As on a GPU.
    cli(*TINY, "--workdir=a", *flags(train={"feed": "device", "log_every": 6}))
    means = np.reshape([row["loss"] for row in rows(tiny_run)], (2, 3)).mean(1)
    assert [row["loss"] for row in rows(tmp_path / "a")] == pytest.approx(means, rel=1e-5)
    assert_close(bbjax.load("a").variables, bbjax.load(tiny_run).variables, 1e-4)


def test_a_step_too_large_for_the_machine_names_the_settings(refusal, monkeypatch):
    monkeypatch.setattr(memory, "_physical_bytes", lambda: 50_000)
    message = refusal(*TINY, "--workdir=a")
    assert "train.remat" in message and "train.accumulate" in message


def test_a_failed_allocation_names_them_too():
    with pytest.raises(ValueError, match=r"train\.remat"), memory.explaining_exhaustion():
        jnp.zeros((2**24, 2**24)).block_until_ready()


def test_a_subclass_may_still_say_how_many_clips_a_cpu_takes_at_once():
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
    assert not hasattr(bbjax.Model, "cpu_pass_clips")
