"""The trainer: it resumes a run, and then steps, validates and saves until the run's end."""

import dataclasses
import logging
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import jax
import numpy as np

from bbjax.config.keys import Settings
from bbjax.datasets.base import Dataset
from bbjax.errors import Interrupted, UserError
from bbjax.evaluation.baselines import STUCK_ON_BLACK
from bbjax.evaluation.validation import validate
from bbjax.files import write_text
from bbjax.models import count_parameters
from bbjax.models.base import Model, Variables
from bbjax.nn.machine import hardware
from bbjax.runs import Run, RunConfig, checkpoints
from bbjax.runs.predictor import Predictor
from bbjax.runs.run_config import build_run_model
from bbjax.runs.trained import borrow_weights, open_trained
from bbjax.training import devices
from bbjax.training.autotune import choose_implementation
from bbjax.training.budget import refit_to_minutes
from bbjax.training.dispatch import Dispatcher
from bbjax.training.encoding import open_encoded_pipeline
from bbjax.training.memory import explaining_exhaustion
from bbjax.training.migrate import ranks_by_clipped_error, restore_state
from bbjax.training.optimizers import Custom
from bbjax.training.pipeline import open_pipeline
from bbjax.training.progress import Callback, Progress
from bbjax.training.schedules import require_schedules_kept
from bbjax.training.signals import deferred_signals
from bbjax.training.stages import Stage, split_into_stages
from bbjax.training.step import TrainState, create_state, outline_state, wrap_in_state
from bbjax.training.tuning import load_tuner

log = logging.getLogger(__name__)

_STEPS_TO_ESTIMATE = 3  # These are timed, after a first one that is slower, to foretell the rest.
_TUNING_PERIODS = 5  # A model's tuner is called between so many equal parts of a run.


@dataclasses.dataclass
class Trainer:
    """Brings a run up to `train.steps`, from its latest checkpoint if it has one.

    Attributes:
        model: The model as it predicts, from `build_checked_model`. A stage may train a variant.
        settings: The run's config. With `train.minutes`, its steps change on the way.
        dataset: The videos to train and to validate on.
        run: The run's folder, which the caller has locked.
        callback: It is called with each row of the log.
        custom_optimizer: The user's own optimiser, if there is one.
    """

    model: Model
    settings: Settings
    dataset: Dataset
    run: Run
    callback: Callback | None = None
    custom_optimizer: Custom = None

    @explaining_exhaustion()
    def fit(self) -> None:
        """Trains through every stage that is left."""
        stages = split_into_stages(self.settings)
        self._first_settings = stages[0].settings
        self._tuner = load_tuner(self.model)
        self._shapes = outline_state(self.model, self._first_settings, self.custom_optimizer)
        self._state = restore_state(self.run, self._shapes, self.settings.train)
        start = int(self._state.step) if self._state else 0
        if start < self.settings.train.steps and self.run.config.is_file():
            require_schedules_kept(self.settings, self.run.read_config().settings)
        if not self._state and self.settings.train.init_from:
            self._state = self._borrow_state()

        if start <= self.settings.train.steps and devices.is_first_process():
            self._write_config()
            if not start and self.settings.train.init_from:
                # The run is scored beside the weights that it started from, which may change.
                open_trained(self.settings.train.init_from).export(self.run.start)
        if start >= self.settings.train.steps:
            self._announce_finished(start)
            return

        self._mesh = devices.make_training_mesh(self.settings.train)
        self._announce_start(start)
        validation_videos = self.settings.train.validation_videos
        self._held_out = self.dataset.split("validation", validation_videos)
        self._ranks_by_clipped = ranks_by_clipped_error(self.run)

        self._progress = Progress(self.run, self.settings, start, self._mesh.size, self.callback)
        with self._progress, ThreadPoolExecutor(1) as pool:
            if not self._state:  # Fresh weights are made while the videos load and a step compiles.
                self._fresh = pool.submit(self._create_state)
            for stage in stages:
                if stage.end > start:
                    self._train_stage(stage._replace(start=max(start, stage.start)))

    def _train_stage(self, stage: Stage) -> None:
        """Prepares a stage's model, input pipeline and compiled update, and runs its steps."""
        settings = stage.settings
        dataset = self.dataset.variant(settings.data)
        model = build_run_model(
            settings, settings.train.cropped(dataset.frame_shape), dataset.domain
        )
        implementation = choose_implementation(
            model, settings, self._mesh.size, stage.end - stage.start, self.run.implementations
        )
        model = model.clone(implementation=implementation)
        self.model = self.model.clone(implementation=implementation)

        if model.trains_on_encoding:
            variables = jax.device_get(self._await_state().variables)
            pipeline = open_encoded_pipeline(model, variables, dataset, settings, self._mesh)
        else:
            pipeline = open_pipeline(dataset, settings, self._mesh)
        dispatcher = Dispatcher(
            model, settings, self._mesh, pipeline, self._shapes, self.custom_optimizer
        )
        dispatcher.start_from(self._await_state())
        self._state = None  # On several devices it would be one more copy of the weights.

        frames_per_step = settings.train.batch_size * settings.train.clip_frames
        self._progress.begin_stage(frames_per_step, self._find_change_of_pace(model, stage.end))
        self._run_steps(dispatcher, stage.end)
        self._state = dispatcher.state

    def _find_change_of_pace(self, model: Model, step: int) -> int | None:
        """Returns where, from `step` on, training switches between pixels and their encodings."""
        for stage in split_into_stages(self.settings):
            other = build_run_model(stage.settings, model.frame_shape, self.dataset.domain)
            if stage.start >= step and other.trains_on_encoding != model.trains_on_encoding:
                return stage.start
        return None

    def _run_steps(self, dispatcher: Dispatcher, end: int) -> None:
        """Steps up to `end`, pausing to log, to save, and to stop if a signal has come."""
        train = self.settings.train
        progress = self._progress
        start = dispatcher.step
        with checkpoints.saver(self.run.checkpoints) as save, deferred_signals() as signals:

            def must_halt() -> bool:
                # Several processes can agree to stop only at a pause.
                return bool(signals) and jax.process_count() == 1

            while dispatcher.step < end:
                pause = min(end, self._find_next_pause(dispatcher.step, start))
                dispatcher.run_to(pause, progress.tick, must_halt)
                step = dispatcher.step
                seconds_per_step, stop_signal = devices.all_reduce_max(
                    progress.seconds_per_step(step), max(signals, default=0)
                )
                self._time_first_steps(dispatcher, step - start, seconds_per_step)

                is_saving = step % train.checkpoint_every == 0 or step == end
                if is_saving or stop_signal:
                    _require_finite(dispatcher.state.variables, step)
                if step % self._tuning_steps == 0 and step < self.settings.train.steps:
                    self._retune(dispatcher)
                if is_saving:
                    rank = self._validate_and_log(dispatcher, seconds_per_step)
                    save(dispatcher.state, rank)
                elif step % train.log_every == 0:
                    progress.log(step, seconds_per_step, _take_row(dispatcher))

                if is_saving or step % train.log_every == 0:
                    progress.call_back(save.wait)
                    if train.minutes and is_saving and step < end and not stop_signal:
                        end = self._refit_to_minutes(dispatcher)
                    progress.restart_clock(step)

                if stop_signal:
                    if not is_saving:
                        save(dispatcher.state, None)
                    _stop(save, step, stop_signal)

            # A signal may have come during the last validation, after which all is saved.
            (stop_signal,) = devices.all_reduce_max(max(signals, default=0))
            if stop_signal:
                _stop(save, dispatcher.step, stop_signal)

    def _find_next_pause(self, step: int, start: int) -> int:
        """Returns the next step after which the host has to time, log, tune or save."""
        train = self.settings.train
        pauses = [start + 1, start + 1 + _STEPS_TO_ESTIMATE]
        for interval in (train.log_every, train.checkpoint_every, self._tuning_steps):
            pauses.append((step // interval + 1) * interval)
        return min(pause for pause in pauses if pause > step)

    @property
    def _tuning_steps(self) -> int:
        """The steps between two calls of the model's tuner. They do not depend on the saves."""
        steps = self.settings.train.steps
        return math.ceil(steps / _TUNING_PERIODS) if self.model.tuner else steps

    def _time_first_steps(self, dispatcher: Dispatcher, taken: int, seconds: float) -> None:
        """Learns the seconds for a step from the first few that a stage has taken."""
        if taken == 1 + _STEPS_TO_ESTIMATE:
            self._progress.announce_duration(dispatcher.step)
            dispatcher.set_pace(seconds)
        if taken in (1, 1 + _STEPS_TO_ESTIMATE):
            self._progress.restart_clock(dispatcher.step)

    def _validate_and_log(self, dispatcher: Dispatcher, seconds_per_step: float) -> float | None:
        """Logs a checkpoint's row. Returns the number that ranks it, of which less is better."""
        row = _take_row(dispatcher)
        scores, errors = self._validate(dispatcher.state.variables)
        diagnosis = dispatcher.model.diagnose(row)
        self._progress.log(dispatcher.step, seconds_per_step, row | scores, diagnosis)
        if diagnosis:
            log.warning("%s", diagnosis)
        if not np.isfinite(list(errors.values())).all():
            log.warning(
                "The model diverges or predicts NaN in validation: this checkpoint is never the "
                "best."
            )
            return None
        if scores["stuck_on_black"]:
            log.warning(STUCK_ON_BLACK + self.model.advice)
        if self.settings.train.select == "last":
            return -dispatcher.step
        return errors[self.settings.train.select]

    def _validate(self, variables: Variables) -> tuple[dict[str, Any], dict[str, float]]:
        """Returns the scores for the log, and the errors that `train.select` chooses between."""
        predictor = Predictor(
            self.model,
            devices.local_copy(variables),
            self.settings.precision,
            domain=self.dataset.domain,
            any_size=self.model.convolutional,
        )
        return validate(
            predictor,
            self.dataset,
            self._held_out,
            self.settings.eval,
            self.settings.seed,
            self._ranks_by_clipped,
            self._progress.show,
        )

    def _retune(self, dispatcher: Dispatcher) -> None:
        """Lets the model's tuner change what the model measures and does not learn."""
        state = dispatcher.state
        variables = self._tuner.retune(state.variables, self.settings, self._held_out)
        dispatcher.start_from(dataclasses.replace(state, variables=variables))

    def _refit_to_minutes(self, dispatcher: Dispatcher) -> int:
        """Corrects the run's length by its pace so far, and returns its last step."""
        rows = self.run.rows() if devices.is_first_process() else []
        settings = refit_to_minutes(self.settings, rows)
        if settings is not self.settings:
            self.settings = settings
            if devices.is_first_process():
                self._write_config()
            dispatcher.follow(settings)
            self._progress.follow(settings)
        return settings.train.steps

    def _create_state(self) -> TrainState:
        """Returns random weights, with their optimiser's state."""
        return create_state(self.model, self._first_settings, self.custom_optimizer)

    def _await_state(self) -> TrainState:
        """Returns the latest state. A fresh one is waited for, and calibrated to the data."""
        if self._state is None:
            state = self._fresh.result()
            del self._fresh  # It would keep a second copy of the weights.
            variables = self._tuner.calibrate(state.variables, self._first_settings, self.dataset)
            self._state = dataclasses.replace(state, variables=variables)
        return self._state

    def _borrow_state(self) -> TrainState:
        """Returns a first state with the weights of `train.init_from`."""
        variables = self._create_state().variables
        variables = self._tuner.calibrate(variables, self._first_settings, self.dataset)
        variables = borrow_weights(variables, self.settings.train.init_from)
        return wrap_in_state(self.settings, variables, self.custom_optimizer)

    def _write_config(self) -> None:
        """Stores the run's config.json."""
        config = RunConfig(
            self.settings, self.model.frame_shape, self.dataset.manifest, self.dataset.domain
        )
        write_text(self.run.config, config.to_json())

    def _announce_start(self, start: int) -> None:
        """Says what is trained, and where."""
        verb = f"Resuming from step {start}:" if start else "Training"
        size = f"{count_parameters(self._shapes.variables):,}"
        machine = f"{self._mesh.size} x {hardware()}" if self._mesh.size > 1 else hardware()
        name = self.settings.name
        log.info("%s %s, %s parameters, on %s, in %s.", verb, name, size, machine, self.run.folder)
        devices.warn_of_idle(self._mesh, self.settings.train)

    def _announce_finished(self, steps: int) -> None:
        """Says that the run has no steps left, and how to go on."""
        advice = "raise train.steps to go on"
        if self.settings.train.minutes:
            advice = "its train.minutes are spent, so give it to a new run as train.init_from"
        log.info("%s already has %d steps; %s.", self.run.folder, steps, advice)


def _stop(save: checkpoints.Saver, step: int, signal: float) -> NoReturn:
    """Waits for the checkpoint that is being written, and ends the run."""
    save.wait()
    log.warning("Stopped and saved at step %d. The same command resumes.", step)
    raise Interrupted(int(signal))


def _take_row(dispatcher: Dispatcher) -> dict[str, Any]:
    """Returns the means of the loss and the other scalars since the last row of the log."""
    row = dispatcher.take_scalars()
    _require_finite(row["loss"], dispatcher.step)
    return row


def _require_finite(values: object, step: int) -> None:
    """Stops a run whose loss or weights have diverged."""
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        raise UserError(
            f"the loss became NaN or infinite by step {step}; the last good checkpoint is kept. "
            "In a new --workdir, lower train.learning_rate or set train.clip_norm=1"
        )
