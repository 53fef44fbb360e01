import itertools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from PIL import Image

import bbjax
from bbjax.api.configs import load_settings
from bbjax.config.keys import TrainSettings
from bbjax.datasets.catalog import open_dataset
from bbjax.datasets.trajectories import Trajectories, videos_in
from bbjax.models import build_model
from bbjax.runs import Run, checkpoints
from bbjax.training import budget, dispatch, loop, progress
from bbjax.training.batches import Batches
from bbjax.training.devices import make_training_mesh
from bbjax.training.migrate import restore_state
from bbjax.training.optimizers import make_muon, make_optimizer, make_schedule
from bbjax.training.regimes import make_lesson
from bbjax.training.step import TrainState, Update, create_state
from bbjax.training.tuning import Tuner
from tests.helpers import (
    CONFIGS,
    SMALL,
    TINY,
    TINY_KEYS,
    flags,
    results,
)
from tests.processes import Process


def masks(step, seed=0, **options):
    train = TrainSettings(context=3, horizon=4, level_steps=10, **options)
    lesson = make_lesson(train, jnp.int32(step), jax.random.key(seed))
    return tuple("".join(str(int(x)) for x in mask) for mask in (lesson.own_input, lesson.weight))


@pytest.mark.parametrize(
    ("regime", "step", "own_input", "counted"),
    [
        ("forced", 99, "000000", "111111"),
        ("blind", 0, "000111", "111111"),
        ("curriculum", 9, "000000", "111111"),
        ("curriculum", 10, "000001", "111111"),
        ("curriculum", 99, "000111", "111111"),
        ("sampled", 0, "000000", "111111"),
        ("sampled", 10, "000111", "111111"),
        ("growing", 9, "000111", "111000"),
        ("growing", 10, "000111", "111100"),
    ],
)
def test_regimes(regime, step, own_input, counted):
    assert masks(step, regime=regime) == (own_input, counted)


def test_a_random_curriculum_places_one_run_anywhere_after_the_context():
    seen = {masks(20, seed, regime="curriculum", placement="random")[0] for seed in range(20)}
    assert seen == {"000110", "000011"}


def test_scheduled_sampling_gives_true_inputs_ever_more_rarely():
    train = TrainSettings(context=3, horizon=4001, level_steps=10, regime="sampled")
    own = make_lesson(train, jnp.int32(3), jax.random.key(0)).own_input
    assert not own[:3].any() and own[3:].mean() == pytest.approx(0.3, abs=0.03)


def test_one_cycle_has_pytorchs_rates_and_momenta():
    train = TrainSettings(steps=10, schedule="one_cycle", learning_rate=0.1)
    optimizer, rates, momenta = make_optimizer(train), [], []
    state, update = optimizer.init(jnp.ones(1)), jax.jit(optimizer.update)
    for _ in range(10):
        change, state = update(jnp.ones(1), state, jnp.ones(1))
        rates.append(make_schedule(train)(len(rates)))
        momenta.append(state[1].hyperparams["b1"])
        assert -2 * rates[-1] < change[0] < 0
    # From OneCycleLR(max_lr=0.1, total_steps=10).
    np.testing.assert_allclose(
        rates,
        [0.004, 0.052, 0.1, 0.095048, 0.081175, 0.061126, 0.038874, 0.018826, 0.0049519, 4e-07],
        rtol=1e-4,
        atol=1e-8,
    )
    np.testing.assert_allclose(
        momenta,
        [0.95, 0.9, 0.85, 0.85495, 0.86883, 0.88887, 0.91113, 0.93117, 0.94505, 0.95],
        rtol=1e-4,
    )


@pytest.mark.parametrize("name", ["kernel", "layers.0.kernel", "w"], ids=["linen", "nnx", "own"])
def test_muon_orthogonalises_a_convolutions_kernel(name):
    optimizer = make_optimizer(TrainSettings(optimizer="muon", learning_rate=1.0))
    rng = np.random.default_rng(0)
    gradient = {name: np.float32(rng.normal(size=(3, 3, 2, 4))), "bias": np.ones(4, "f4")}
    change, _ = jax.jit(lambda g: optimizer.update(g, optimizer.init(g), g))(gradient)
    singular = np.linalg.svd(change[name].reshape(18, 4), compute_uv=False)
    assert 0.6 < singular.min() < singular.max() < 1.2  # Adam's are 2 and more.


class Mean(bbjax.Model):
    """One weight, which starts at 0 and is best at 3."""

    def setup(self):
        self.value = self.param("value", lambda _: jnp.zeros(()))

    def loss(self, clips, lesson):
        return (self.value - 3) ** 2 / 2

    def read(self, context, key):
        return context[:, -1:]

    def advance(self, carry, steps):
        return carry, carry.repeat(steps, 1) * self.value


def train_mean(folder, steps, optimizer=None, keys=None):
    keys = (
        SMALL | {"train.steps": steps, "train.log_every": 1, "eval.long_videos": 0} | (keys or {})
    )
    config = bbjax.base_config(Mean, "smoke", train={"select": "last"})
    return bbjax.train(config, folder, overrides=keys, optimizer=optimizer, report=False)


def test_a_users_optimiser_trains_resumes_and_loads(tmp_path):
    optimizer = optax.inject_hyperparams(optax.sgd)(lambda step: 0.1 * (step + 1), momentum=0.5)
    train_mean(tmp_path, 2, optimizer)
    for wrong, message in [
        (None, "give it again"),
        (optax.adam, "takes an Optax optimiser"),
        (optax.adam(0.1), "another optimiser"),
        (optax.sgd(0.1), "another optimiser"),
    ]:
        with pytest.raises(bbjax.UserError, match=message):
            train_mean(tmp_path, 3, wrong)
    log = train_mean(tmp_path, 3, optimizer).log
    # By hand: the momentum is 3, 4.2 and 3.96, so the weight goes to 0.3, 1.14 and 2.328.
    assert [row["learning_rate"] for row in log] == pytest.approx([0.1, 0.2, 0.3])
    assert [row["gradient_norm"] for row in log] == pytest.approx([3, 2.7, 1.86])
    assert bbjax.load(tmp_path).variables["params"]["value"] == pytest.approx(2.328)
    # The rollout is the last frame times that weight, so it is brighter than the truth above it.
    picture = np.asarray(Image.open(tmp_path / "validation-preview.png").convert("L"))
    truth, rollout = (picture[top : top + 120, 80:200].mean() for top in (22, 148))
    assert 0 < truth < rollout < 128


def test_an_optimiser_may_search_a_line_and_keep_a_key(tmp_path):
    optimizer = optax.chain(optax.add_noise(0.0, 1.0, jax.random.key(0)), optax.lbfgs())
    train_mean(tmp_path, 1, optimizer)
    assert train_mean(tmp_path, 3, optimizer).model.variables["params"]["value"] == pytest.approx(3)


def test_multi_steps_takes_the_mean_gradient_of_several_batches(tmp_path):
    run = train_mean(tmp_path, 4, optax.MultiSteps(optax.sgd(0.5), 2))
    assert [row["gradient_norm"] for row in run.log] == pytest.approx([3, 3, 1.5, 1.5])
    assert run.model.variables["params"]["value"] == pytest.approx(2.25)


@pytest.mark.parametrize("wrap", [lambda own: own, lambda own: optax.apply_if_finite(own, 1)])
def test_a_schedule_free_optimiser_predicts_with_its_average(wrap):
    optimizer = optax.contrib.schedule_free_sgd(0.3, b1=0.5)
    settings = load_settings(bbjax.base_config(Mean, "smoke"), {"train.optimizer": "custom"})
    model = Mean((8, 8, 1))
    state = create_state(model, settings, wrap(optimizer))
    update = jax.jit(Update(model, settings, None, wrap(optimizer)))
    weight = jnp.zeros(())
    own_state = optimizer.init(weight)
    for _ in range(4):
        state, _ = update(state, jnp.zeros((2, 16, 8, 8, 1)))
        change, own_state = optimizer.update(weight - 3, own_state, weight)
        weight += change
    expected = optax.contrib.schedule_free_eval_params(own_state, weight)
    assert state.variables["params"]["value"] == pytest.approx(float(expected), rel=1e-5)
    assert abs(expected - weight) > 0.1


def stored_as(version, state, folder):
    run = Run(folder)
    with checkpoints.saver(run.checkpoints) as save:
        save(state, None)
    run.config.write_text(f'{{"format_version": {version}}}')
    return run


@pytest.mark.parametrize("version", [2, 3])
def test_a_schedule_free_run_of_any_format_resumes_with_its_average(version, tmp_path):
    optimizer = optax.contrib.schedule_free_sgd(0.3, b1=0.5)
    weights = {"value": jnp.float32(1)}
    own_state = optimizer.init({"value": jnp.float32(4)})
    average = optax.contrib.schedule_free_eval_params(own_state, weights)
    stored = weights if version == 2 else average
    state = TrainState(jnp.int32(1), {"params": stored}, None, own_state)
    found = restore_state(stored_as(version, state, tmp_path), state, TrainSettings())
    assert found.variables["params"] == average != weights


def test_a_released_run_whose_nnx_kernels_had_adam_goes_on_with_muon(tmp_path):
    train = TrainSettings(optimizer="muon")
    params = {"own": {"layers.0.kernel": jnp.ones((3, 2)), "layers.0.bias": jnp.ones(2)}}
    released = optax.chain(optax.identity(), make_muon(train, lambda name, _: name == "kernel"))
    _, stored = released.update(params, released.init(params), params)
    state = TrainState(jnp.int32(1), {"params": params}, None, stored)
    fresh = make_optimizer(train).init(params)
    found = restore_state(
        stored_as(2, state, tmp_path), state.replace(optimizer=fresh), train
    ).optimizer
    assert jax.tree.structure(found) == jax.tree.structure(fresh) != jax.tree.structure(stored)
    assert {int(n) for _, n in optax.tree.get_all_with_path(found, "count")} == {1}
    for ours, theirs in zip(*(jax.tree.leaves_with_path(s) for s in (found, fresh)), strict=True):
        if "ns_coeffs" in str(ours[0]):
            np.testing.assert_array_equal(ours[1], theirs[1])


def test_a_tuner_is_called_at_the_same_steps_however_often_a_run_saves(tmp_path, monkeypatch):
    class Halving(Tuner):
        def retune(self, variables, settings, held_out):
            return jax.tree.map(lambda value: value / 2, variables)

    monkeypatch.setattr(Mean, "tuner", "any")
    monkeypatch.setattr(loop, "load_tuner", Halving)
    for every in (3, 7):
        run = train_mean(tmp_path / str(every), 7, optax.sgd(1), {"train.checkpoint_every": every})
        # Each step reaches 3, and after every second one the tuner takes it to 1.5.
        assert [row["gradient_norm"] for row in run.log] == [3, 0, 1.5, 0, 1.5, 0, 1.5]


def test_the_log_has_the_schedules_rate_across_a_resume(tmp_path):
    keys = {"train.warmup_steps": 4, "train.learning_rate": 0.4, "train.optimizer": "soap"}
    train_mean(tmp_path, 2, keys=keys)
    # Where the last checkpoint is the best, a resume may validate on other videos.
    log = train_mean(tmp_path, 3, keys=keys | {"train.validation_videos": 3}).log
    assert [row["learning_rate"] for row in log] == pytest.approx([0.1, 0.2, 0.3])


def test_a_new_stage_estimates_no_time_from_its_compiling(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(progress, "time", clock := mock.Mock(monotonic=lambda: 0))
    caplog.set_level("INFO", "bbjax")
    settings = load_settings("convlstm:smoke")
    with progress.Progress(Run(tmp_path), settings, 0, 1, None) as shown:
        shown.restart_clock(0)
        shown.begin_stage(10, None)
        clock.monotonic = lambda: 1000
        shown.tick()
        assert "left" not in caplog.text
        shown.restart_clock(1)
        clock.monotonic = lambda: 2000
        shown.tick()
        assert "left" in caplog.text


def test_a_run_slower_than_its_trial_still_ends_with_its_minutes(tmp_path, monkeypatch, caplog):
    clock = itertools.count(step=2.0)  # A step of the trial takes two seconds, so 24 fit.
    monkeypatch.setattr(budget, "time", mock.Mock(monotonic=lambda: next(clock)))
    monkeypatch.setattr(progress.Progress, "tick", tick := mock.Mock())
    slower = mock.Mock(monotonic=lambda: 3.4 * tick.call_count)
    monkeypatch.setattr(progress, "time", slower)
    monkeypatch.setattr(dispatch, "make_steps", compiled := mock.Mock(wraps=dispatch.make_steps))
    keys = TINY_KEYS | {"train.minutes": 0.8}
    caplog.set_level("INFO", "bbjax")
    run = bbjax.train("convlstm:smoke", tmp_path, overrides=keys, report=False)
    saves = [(row["step"], row["wall_seconds"]) for row in run.log if "rollout_mse" in row]
    assert saves == [(12, 40.8), (14, 47.6)]
    assert [call.args[1].train.steps for call in compiled.call_args_list[1:]] == [24, 14]
    assert run.results["config"]["train"]["steps"] == 14
    assert bbjax.train("convlstm:smoke", tmp_path, overrides=keys, report=False).log == run.log
    assert "train.minutes are spent" in caplog.text


@pytest.mark.parametrize(
    ("seconds_per_step", "steps"), [(0.5, 1180), (0.6, 1000), (0.8, 738), (2.0, 501)]
)
def test_minutes_are_refitted_when_the_end_is_far_off(seconds_per_step, steps):
    keys = {"train.minutes": 10, "train.steps": 1000, "train.level_steps": 500}
    log = [{"step": step, "wall_seconds": 10 + seconds_per_step * step} for step in (100, 500)]
    train = budget.refit_to_minutes(load_settings("convlstm:smoke", keys), log).train
    assert (train.steps, train.level_steps) == (steps, steps // 2)


def test_minutes_on_a_quick_device_leave_room_for_long_dispatches(monkeypatch):
    clock = itertools.count(step=2.0)
    monkeypatch.setattr(budget, "time", mock.Mock(monotonic=lambda: next(clock)))
    monkeypatch.setattr(budget, "Dispatcher", lambda *_: mock.Mock(step=0))
    keys = {"train.steps": 1000, "train.log_every": 37, "train.checkpoint_every": 101}
    settings = load_settings("convlstm:smoke", TINY_KEYS | keys | {"train.minutes": 100})
    train = budget.fit_to_minutes(settings, open_dataset(settings)).train
    # The trial makes 1 + 1 + 1 + 1 + 2 steps in 10 seconds; 3.6 times 37 and 101, up to a fifty.
    assert (train.steps, train.log_every, train.checkpoint_every) == (3600, 150, 400)


def test_a_spectral_step_is_compiled_as_well_as_any_other(monkeypatch):
    monkeypatch.setattr(jax, "jit", jit := mock.Mock())
    monkeypatch.setenv("XLA_FLAGS", "")
    settings = load_settings("seq2seq")
    dispatch.make_steps(
        build_model(settings.model, (60, 60, 1)), settings, make_training_mesh(settings.train), None
    )
    options = jit.call_args.kwargs["compiler_options"]
    assert options.get("xla_cpu_use_fusion_emitters", True)
    assert options.get("xla_backend_optimization_level", 3) >= 2


def test_one_compiled_step_learns_through_every_level(tmp_path, monkeypatch):
    compiled = mock.Mock(wraps=dispatch.make_steps)
    monkeypatch.setattr(dispatch, "make_steps", compiled)
    keys = SMALL | {"train.learning_rate": 0.02, "train.steps": 60, "train.checkpoint_every": 30}
    log = bbjax.train("multi_decoder:smoke", tmp_path, overrides=keys, report=False).log
    assert compiled.call_count == 1
    assert log[-1]["loss"] < 0.6 * log[0]["loss"]


@pytest.mark.parametrize("variant", ["smoke", "quick"])
@pytest.mark.parametrize("name", ["lstm", "multi_decoder", "bottleneck"])
def test_a_variants_curriculum_passes_through_its_levels(name, variant):
    def last_level(train):
        return min((train.steps - 1) // train.level_steps, train.horizon - 1)

    full, short = (last_level(load_settings(spec).train) for spec in (name, f"{name}:{variant}"))
    assert short >= full > 0


def test_an_epoch_takes_each_video_once():
    array = np.arange(6, dtype=np.uint8).reshape(6, 1, 1, 1) * np.ones((20, 8, 8), np.uint8)
    videos = Trajectories(videos_in(array, "NTHW"), (8, 8, 1), (0, 10))
    batches = Batches(videos, load_settings("seq2seq:smoke"))
    order = np.concatenate([batches.raw(batches.choose(n)[0])[:, 0, 0, 0, 0] for n in range(6)])
    assert sorted(order[:6]) == sorted(order[6:]) == list(range(6))
    assert list(order[:6]) != list(order[6:])


@pytest.mark.parametrize("name", CONFIGS)
def test_smoke_trains_and_its_stored_run_scores_the_same(name, tmp_path):
    run = bbjax.train(f"{name}:smoke", tmp_path, overrides=SMALL, report=False)
    assert [row["step"] for row in run.log] == [2, 4, 6, 8, 10, 12]
    assert run.results == results(tmp_path)
    blank = run.results["baselines"]["blank"]["rollout"]["mse"]
    assert blank["mean"] == pytest.approx(93.1, abs=2)
    assert bbjax.evaluate(str(tmp_path)) == run.results
    if name == "dtsbn":  # It samples, and must do so alike in a new process.
        (tmp_path / "results.json").unlink()
        Process("eval", f"--workdir={tmp_path}", "--noreport").finish()
        assert results(tmp_path) == run.results


@pytest.mark.usefixtures("blank_figures")
def test_a_long_and_stuck_run_says_what_is_wrong(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(progress, "_LONG_RUN_HOURS", 0)
    monkeypatch.setattr(bbjax.Model, "diagnose", lambda *_: "It cannot explain this.")
    options = flags(train={"learning_rate": 1, "tensorboard": True}, model={"open_gates": False})
    printed = cli(*TINY, "--workdir=a", *options, report=True)
    assert "--config=convlstm:quick" in printed.err
    assert "stuck on black" in printed.err and "An LSTM may need model.open_gates" in printed.err
    page = (tmp_path / "a/report/index.html").read_text(encoding="utf-8")
    assert "stuck on black" in page
    assert "It cannot explain this." in printed.err and "a: It cannot explain this." in page
    events = next((tmp_path / "a/tensorboard").iterdir()).read_bytes()
    assert all(name in events for name in (b"rollout_mse", b"learning_rate", b"gradient_norm"))
    assert events.count(b"\x89PNG") == 2


def test_a_run_can_start_from_another_runs_weights(cli, tiny_run):
    cli(*TINY, "--workdir=b", *flags(train={"init_from": tiny_run, "learning_rate": 1e-12}))
    close = jax.tree.map(np.allclose, bbjax.load("b").variables, bbjax.load(tiny_run).variables)
    assert jax.tree.all(close)
