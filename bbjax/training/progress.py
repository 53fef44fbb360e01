"""What a run shows and logs while it trains."""

import contextlib
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from bbjax.bars import bar
from bbjax.config.keys import Settings
from bbjax.datasets.trajectories import to_bytes
from bbjax.errors import UserError
from bbjax.files import replacing
from bbjax.nn.machine import hardware
from bbjax.report.pictures import draw_preview
from bbjax.runs.folder import VALIDATED, Run
from bbjax.training.devices import is_first_process
from bbjax.training.stages import count_frames_left

log = logging.getLogger(__name__)

Callback = Callable[[dict[str, Any]], object]

_LONG_RUN_HOURS = 6
_WORTH_SAYING_SECONDS = 120
_QUIET_SECONDS = 30  # The longest that a log without a progress bar stays silent.
_UNIT_SECONDS = {"days": 86400, "hours": 3600, "minutes": 60}


class Progress(contextlib.ExitStack):
    """The progress bar, `metrics.jsonl`, TensorBoard and the user's callback.

    Only the first of several processes shows or writes anything.

    Args:
        run: The run's folder. The rows of its log after `start` are dropped.
        settings: The run's config.
        start: The step from which training goes on.
        devices: How many devices train.
        callback: It is called with each row of the log.
    """

    def __init__(
        self, run: Run, settings: Settings, start: int, devices: int, callback: Callback | None
    ) -> None:
        super().__init__()
        self._frames_per_step = 0
        self._pace_ends: int | None = None
        self._run = run
        self._settings = settings
        self._devices = devices
        self._callback = callback
        self._step = start
        self._writes = is_first_process()

        self._board = None
        if self._writes:
            if settings.train.tensorboard:
                self._board = self.enter_context(_open_tensorboard(run, start))
            run.rewind_log(start)

        earlier_rows = run.rows()
        earlier_seconds = earlier_rows[-1]["wall_seconds"] if earlier_rows else 0
        self._run_began = time.monotonic() - earlier_seconds
        self._clock_step = start
        self._clock_began = time.monotonic()
        self._last_spoke = math.inf  # Nothing is said of the speed until a step has been timed.

        package_log = logging.getLogger("bbjax")
        if package_log.handlers:
            from tqdm.contrib.logging import logging_redirect_tqdm  # In a notebook it would warn.

            self.enter_context(logging_redirect_tqdm([package_log]))
        total = settings.train.steps
        self._bar = self.enter_context(
            bar(None, not self._writes, total=total, initial=start, unit="step", smoothing=0.02)
        )

    def begin_stage(self, frames_per_step: int, pace_ends: int | None) -> None:
        """Says nothing of the speed until one of this stage's steps has been timed.

        Args:
            frames_per_step: In this stage.
            pace_ends: The step from which a frame takes quite another time, if there is one ahead.
        """
        self._frames_per_step = frames_per_step
        self._pace_ends = pace_ends
        self._last_spoke = math.inf

    def tick(self, steps: int = 1) -> None:
        """Counts steps that have been dispatched."""
        self._bar.update(steps)
        self._step += steps
        if self._bar.disable and time.monotonic() - self._last_spoke > _QUIET_SECONDS:
            self._say(self._step, "training", self.seconds_per_step(self._step))

    def follow(self, settings: Settings) -> None:
        """Counts towards another last step."""
        self._settings = settings
        self._bar.total = settings.train.steps

    def restart_clock(self, step: int) -> None:
        """Leaves what has just happened, such as compiling or saving, out of the speed."""
        self._clock_step = step
        self._clock_began = time.monotonic()
        self._last_spoke = min(self._last_spoke, self._clock_began)

    def seconds_per_step(self, step: int) -> float:
        """Returns the pace since the clock was restarted."""
        return (time.monotonic() - self._clock_began) / max(1, step - self._clock_step)

    def announce_duration(self, step: int) -> None:
        """Says how long the run will take, if that is long, and how to shorten it."""
        seconds = self._estimate_seconds_left(step, self.seconds_per_step(step))
        is_long = seconds > 3600 * _LONG_RUN_HOURS
        if is_long or seconds > _WORTH_SAYING_SECONDS:
            log.log(
                logging.WARNING if is_long else logging.INFO,
                "This run will take %s %s on this device. To shorten it: %s. Ctrl-C saves, and "
                "the same command resumes.",
                "over" if self._pace_ends else "about",
                _format_duration(seconds),
                "; ".join(_list_shortcuts(self._settings)),
            )

    def log(
        self, step: int, seconds_per_step: float, values: dict[str, Any], diagnosis: str = ""
    ) -> None:
        """Writes a row of the log.

        Args:
            step: The number of updates made.
            seconds_per_step: The pace since the last row.
            values: The loss and other scalars, and at a checkpoint the validation scores.
            diagnosis: What the model finds wrong with them, if anything.
        """
        if not self._writes:
            return
        speed = self._frames_per_step / seconds_per_step
        numbers = values | {"frames_per_second": round(speed, 1)}
        self._row = {
            "step": step,
            **numbers,
            "wall_seconds": round(time.monotonic() - self._run_began, 1),
            "hardware": hardware(),
            "devices": self._devices,
        }
        if diagnosis:
            self._row["diagnosis"] = diagnosis
        self._run.log(self._row)
        if self._board:
            for name, value in numbers.items():
                self._board.add_scalar(name, float(value), step)

        summary = f"loss {values['loss']:.4g}, {speed:,.0f} frames/s"
        self._bar.set_postfix_str(summary, refresh=False)
        errors = ", ".join(f"{key} {values[key]:.3g}" for key in VALIDATED if key in values)
        if errors:
            self._say(step, f"{summary}; validation {errors}", seconds_per_step)
        elif self._bar.disable:
            self._say(step, summary, seconds_per_step)

    def show(self, predicted: np.ndarray, truth: np.ndarray) -> None:
        """Draws a validation rollout beside the truth. Both are `[T, H, W, C]` in [0, 1]."""
        if not self._writes:
            return
        picture = draw_preview(to_bytes(predicted), to_bytes(truth))
        with replacing(self._run.preview) as temporary:
            picture.save(temporary, "PNG")
        if self._board:
            self._board.add_image("validation", np.asarray(picture), self._step, dataformats="HWC")

    def call_back(self, finish_saving: Callable[[], None]) -> None:
        """Gives the callback the latest row, once its checkpoint is saved and can be read."""
        if self._writes and self._callback:
            finish_saving()
            self._callback(self._row)

    def _say(self, step: int, summary: str, seconds_per_step: float) -> None:
        """Prints a line of progress."""
        self._last_spoke = time.monotonic()
        left = _format_duration(self._estimate_seconds_left(step, seconds_per_step))
        until = f" until step {self._pace_ends}" if self._pace_ends else ""
        log.info(
            "Step %d/%d: %s; %s left%s.", step, self._settings.train.steps, summary, left, until
        )

    def _estimate_seconds_left(self, step: int, seconds_per_step: float) -> float:
        """Returns the time until the pace changes or the run ends, if each frame takes as long."""
        frames = count_frames_left(self._settings, step)
        if self._pace_ends:
            frames -= count_frames_left(self._settings, self._pace_ends)
        return seconds_per_step * frames / self._frames_per_step


def _list_shortcuts(settings: Settings) -> list[str]:
    """Returns the ways to make a run shorter."""
    if settings.train.minutes:
        return ["lower train.minutes"]
    name, _, variant = settings.name.partition(":")
    tips = [] if variant == "quick" else [f"use --config={name}:quick"]
    tips.append("lower train.steps, in a new --workdir")
    if settings.data.path and settings.train.crop:
        tips.append("lower train.crop")
    elif settings.data.path:
        tips += ["set train.crop", "set data.resize"]
    return tips


def _format_duration(seconds: float) -> str:
    """Returns a time in the largest unit of which it has at least two."""
    for unit, size in _UNIT_SECONDS.items():
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} seconds"


def _open_tensorboard(run: Run, start: int) -> Any:
    """Returns a writer of the run's events, which hides any after step `start`."""
    try:
        from tensorboardX import SummaryWriter
    except ImportError:
        raise UserError("train.tensorboard needs tensorboardX: pip install tensorboardX") from None
    return SummaryWriter(str(run.folder / "tensorboard"), purge_step=start + 1)
