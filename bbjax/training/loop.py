"""The training loop: resume, step, validate, save."""

import logging
from typing import Any

import jax
import numpy as np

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
from bbjax.settings import Settings, TrainSettings
from bbjax.training import checkpoints, devices
from bbjax.training.feeds import make_feed
from bbjax.training.memory import explaining_exhaustion
from bbjax.training.progress import Progress
from bbjax.training.signals import deferred_signals
from bbjax.training.step import TrainState, fresh_variables, initial_state
from bbjax.training.stepper import Stepper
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
    devices.training_mesh(settings.train)
    return model


@explaining_exhaustion()
def train(model: Model, settings: Settings, run: Run) -> None:
    """Brings a locked run up to `train.steps`, from its latest checkpoint if it has one."""
    state = _starting_state(model, settings, run)
    start, steps = int(state.step), settings.train.steps
    if start <= steps and devices.is_first_process():
        write_text(run.config, Recipe(settings, model.frame_shape).to_json())
    if start >= steps:
        log.info("%s already has %d steps; raise train.steps to go on.", run.folder, start)
        return
    mesh, size = devices.training_mesh(settings.train), count_parameters(state.variables)
    verb = f"Resuming from step {start}:" if start else "Training"
    where = f"{mesh.size} x {hardware()}" if mesh.size > 1 else hardware()
    log.info(
        "%s %s, %s parameters, on %s, in %s.", verb, settings.name, f"{size:,}", where, run.folder
    )
    feed = make_feed(load_split(settings, "train"), settings, mesh)
    validation = load_split(settings, "validation", settings.train.validation_videos)
    with Progress(run, settings, start, mesh.size) as progress:
        stepper = Stepper(model, settings, mesh, feed, state)
        del state  # On several devices it would be one more copy of the weights.
        _run_steps(model, settings, run, stepper, progress, validation)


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
    model: Model, settings: Settings, run: Run, stepper: Stepper, progress: Progress, held: Videos
) -> None:
    train, start, alone = settings.train, stepper.step, jax.process_count() == 1
    with checkpoints.saver(run.checkpoints) as save, deferred_signals() as received:
        while stepper.step < train.steps:
            # Several processes can agree to stop only at a pause.
            pause = _next_pause(stepper.step, start, train)
            stepper.run_to(pause, progress.tick, lambda: alone and bool(received))
            step, state = stepper.step, stepper.state
            pace, stop = devices.largest_anywhere(
                progress.seconds_per_step(step), max(received, default=0)
            )
            stepper.set_pace(pace)
            if step == start + 1:
                progress.restart_clock(step)
            elif step == start + 1 + _STEPS_TO_ESTIMATE:
                progress.announce_duration(step)
            saving = step % train.checkpoint_every == 0 or step == train.steps
            if saving or stop:
                _require_finite(state.variables, step)
            if saving or step % train.log_every == 0:
                row = {"loss": stepper.take_loss()}
                _require_finite(row["loss"], step)
                row |= _validated(model, state, held, settings) if saving else {}
                progress.log(step, pace, row)
                if saving:
                    error = row[f"{train.select}_mse"]
                    save(state, error if np.isfinite(error) else None)
                progress.restart_clock(step)
            if stop:
                if not saving:
                    save(state, None)
                log.warning("Stopped and saved at step %d. The same command resumes.", step)
                raise SystemExit(128 + int(stop))


def _next_pause(step: int, start: int, train: TrainSettings) -> int:
    """The next step after which the host has something to do: time, log or save."""
    regular = [step - step % every + every for every in (train.log_every, train.checkpoint_every)]
    pauses = (start + 1, start + 1 + _STEPS_TO_ESTIMATE, *regular, train.steps)
    return min(pause for pause in pauses if pause > step)


def _validated(model: Model, state: TrainState, held: Videos, settings: Settings) -> dict[str, Any]:
    predictor = Predictor(model, devices.local_copy(state.variables), settings.precision)
    scores = validate(predictor, held, settings)
    if scores["stuck_on_black"]:
        log.warning(STUCK_ON_BLACK)
    return scores


def _require_finite(values: object, step: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        raise UserError(
            f"the loss became NaN or infinite by step {step}; the last good checkpoint is kept. "
            "In a new --workdir, lower train.learning_rate or set train.clip_norm=1"
        )
