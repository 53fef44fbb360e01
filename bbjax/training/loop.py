"""The training loop: resume, step, validate, save."""

import contextlib
import logging
import signal
import threading
from collections.abc import Iterator

import jax
import numpy as np

from bbjax.data.batches import Batches, prefetch
from bbjax.data.splits import load_split
from bbjax.data.videos import Videos
from bbjax.errors import UserError, require
from bbjax.evaluation.protocol import STUCK_ON_BLACK, validate
from bbjax.files import write_text
from bbjax.machine import hardware
from bbjax.models.base import Model
from bbjax.models.predictor import Predictor
from bbjax.models.registry import build_model, count_parameters
from bbjax.runs import Recipe, Run
from bbjax.settings import Settings
from bbjax.training import checkpoints
from bbjax.training.progress import Progress
from bbjax.training.step import TrainState, fresh_variables, initial_state, make_step
from bbjax.training.trained import borrow_weights

log = logging.getLogger(__name__)

_STEPS_TO_ESTIMATE = 3


def checked_model(settings: Settings) -> Model:
    """Builds the model and tries its shapes, so that bad settings fail before any long work."""
    data = settings.data
    shape = load_split(settings, "train").frame_shape if data.path else (data.size, data.size, 1)
    model = build_model(settings.model, shape)
    require(
        min(settings.train.context, settings.eval.context) >= model.min_context,
        f"this model needs train.context and eval.context of at least {model.min_context}",
    )
    require(
        model.follows_regimes or settings.train.regime == "forced",
        f"{settings.model['name']} learns from true frames only: train.regime must be forced",
    )
    jax.eval_shape(lambda: fresh_variables(model, settings))
    return model


def train(model: Model, settings: Settings, run: Run) -> None:
    """Brings a locked run up to `train.steps`, from its latest checkpoint if it has one."""
    state = _starting_state(model, settings, run)
    start, steps = int(state.step), settings.train.steps
    if start <= steps:
        write_text(run.config, Recipe(settings, model.frame_shape).to_json())
    if start >= steps:
        log.info("%s already has %d steps; raise train.steps to go on.", run.folder, start)
        return
    size = count_parameters(state.variables)
    verb = f"Resuming from step {start}:" if start else "Training"
    log.info(
        "%s %s, %s parameters, on %s, in %s.",
        verb,
        settings.name,
        f"{size:,}",
        hardware(),
        run.folder,
    )
    batches = Batches(load_split(settings, "train"), settings)
    validation = load_split(settings, "validation", settings.train.validation_videos)
    _run_steps(model, settings, run, state, batches, validation)


def _starting_state(model: Model, settings: Settings, run: Run) -> TrainState:
    def fresh() -> TrainState:
        return initial_state(settings, fresh_variables(model, settings))

    state = checkpoints.restore_latest(run.checkpoints, jax.eval_shape(fresh))
    if state is None:
        state = jax.jit(fresh)()
        if settings.train.init_from:
            state = initial_state(
                settings, borrow_weights(state.variables, settings.train.init_from)
            )
    return state


def _run_steps(
    model: Model, settings: Settings, run: Run, state: TrainState, batches: Batches, held: Videos
) -> None:
    train, start, update = settings.train, int(state.step), make_step(model, settings)
    losses: list[jax.Array] = []
    with (
        checkpoints.saver(run.checkpoints) as save,
        Progress(run, settings, start) as progress,
        _deferred_signals() as received,
    ):
        for step, clips in enumerate(prefetch(batches, range(start, train.steps)), start + 1):
            state, loss = update(state, clips)
            # Staying just one step ahead keeps the device busy, yet the bar and Ctrl-C prompt.
            jax.block_until_ready(losses[-1] if losses else loss)
            losses.append(loss)
            progress.tick()
            if step == start + 1:
                progress.restart_clock(step)
            elif step == start + 1 + _STEPS_TO_ESTIMATE:
                loss.block_until_ready()
                progress.announce_duration(step)
            saving = step % train.checkpoint_every == 0 or step == train.steps
            if saving or step % train.log_every == 0:
                row = {"loss": float(np.mean(jax.device_get(losses)))}
                _require_finite(row["loss"], step)
                pace, losses = progress.seconds_per_step(step), []
                if saving:
                    _require_finite(state.variables, step)
                    row |= validate(
                        Predictor(model, state.variables, settings.precision), held, settings
                    )
                progress.log(step, pace, row)
                if saving:
                    if row["stuck_on_black"]:
                        log.warning(STUCK_ON_BLACK)
                    error = row[f"{train.select}_mse"]
                    save(state, error if np.isfinite(error) else None)
                progress.restart_clock(step)
            if received:
                if not saving:
                    _require_finite(state.variables, step)
                    save(state, None)
                log.warning("Stopped and saved at step %d. The same command resumes.", step)
                raise SystemExit(128 + received[0])


def _require_finite(values: object, step: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        raise UserError(
            f"the loss became NaN or infinite by step {step}; the last good checkpoint is kept. "
            "In a new --workdir, lower train.learning_rate or set train.clip_norm=1"
        )


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM, so that the loop can save before it stops."""
    received: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
