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
from bbjax.report.pictures import preview
from bbjax.runs.folder import VALIDATED, Run
from bbjax.training.devices import is_first_process
from bbjax.training.stages import frames_left

log = logging.getLogger(__name__)

Callback = Callable[[dict[str, Any]], object]

_LONG_RUN_HOURS = 6
_WORTH_SAYING_SECONDS = 120
_QUIET_SECONDS = 30  # The longest that a log without a progress bar stays silent.


class Progress(contextlib.ExitStack):
    """The progress bar, `metrics.jsonl`, TensorBoard and a callback, from step `start` on.

    Only the first of several processes shows or writes anything.

    Attributes:
        frames_per_step: In the current stage.
    """

    def __init__(
        self, run: Run, settings: Settings, start: int, devices: int, callback: Callback | None
    ) -> None:
        super().__init__()
        self._run, self._settings = run, settings
        self._devices, self._writes, self._board = devices, is_first_process(), None
        self._callback, self.frames_per_step = callback, 0
        if self._writes:
            if settings.train.tensorboard:
                self._board = self.enter_context(_tensorboard(run, start))
            run.rewind_log(start)
        earlier = run.rows()
        self._began = time.monotonic() - (earlier[-1]["wall_seconds"] if earlier else 0)
        self._step, self._spoke, self._mark = start, math.inf, (start, time.monotonic())
        if logging.getLogger("bbjax").handlers:
            from tqdm.contrib.logging import logging_redirect_tqdm  # In a notebook it would warn.

            self.enter_context(logging_redirect_tqdm([logging.getLogger("bbjax")]))
        shown = {"total": settings.train.steps, "initial": start, "unit": "step", "smoothing": 0.02}
        self._bar = self.enter_context(bar(None, not self._writes, **shown))

    def tick(self, steps: int = 1) -> None:
        self._bar.update(steps)
        self._step += steps
        if self._bar.disable and time.monotonic() - self._spoke > _QUIET_SECONDS:
            self._say(self._step, "training", self.seconds_per_step(self._step))

    def follow(self, settings: Settings) -> None:
        """Counts towards another last step."""
        self._settings, self._bar.total = settings, settings.train.steps

    def restart_clock(self, step: int) -> None:
        """Leaves what has just happened, such as compiling or saving, out of the speed."""
        self._mark = (step, time.monotonic())
        self._spoke = min(self._spoke, self._mark[1])

    def seconds_per_step(self, step: int) -> float:
        return (time.monotonic() - self._mark[1]) / max(1, step - self._mark[0])

    def announce_duration(self, step: int) -> None:
        seconds = self._seconds_left(step, self.seconds_per_step(step))
        is_long = seconds > 3600 * _LONG_RUN_HOURS
        if is_long or seconds > _WORTH_SAYING_SECONDS:
            log.log(
                logging.WARNING if is_long else logging.INFO,
                "This run will take about %s on this device. To shorten it: %s. Ctrl-C saves, and "
                "the same command resumes.",
                *(duration(seconds), "; ".join(_shortcuts(self._settings))),
            )

    def log(self, step: int, seconds_per_step: float, values: dict[str, Any]) -> None:
        if not self._writes:
            return
        speed = self.frames_per_step / seconds_per_step
        numbers = values | {"frames_per_second": round(speed, 1)}
        wall = round(time.monotonic() - self._began, 1)
        machine = {"wall_seconds": wall, "hardware": hardware(), "devices": self._devices}
        self._row = {"step": step, **numbers, **machine}
        self._run.log(self._row)
        if self._board:
            for name, value in numbers.items():
                self._board.add_scalar(name, float(value), step)
        summary = f"loss {values['loss']:.4g}, {speed:,.0f} frames/s"
        self._bar.set_postfix_str(summary, refresh=False)
        errors = ", ".join(f"{key} {values[key]:.3g}" for key in VALIDATED if key in values)
        summary += errors and f"; validation {errors}"
        if self._bar.disable or errors:
            self._say(step, summary, seconds_per_step)

    def show(self, predicted: np.ndarray, truth: np.ndarray) -> None:
        """Draws a validation rollout `[T, H, W, C]`, in [0, 1]."""
        if not self._writes:
            return
        picture = preview(to_bytes(predicted), to_bytes(truth))
        with replacing(self._run.preview) as temporary:
            picture.save(temporary, "PNG")
        if self._board:
            self._board.add_image("validation", np.asarray(picture), self._step, dataformats="HWC")

    def call_back(self, finish_saving: Callable[[], None]) -> None:
        """With the latest row, once its checkpoint is saved: the callback may read it, or raise."""
        if self._writes and self._callback:
            finish_saving()
            self._callback(self._row)

    def _say(self, step: int, summary: str, seconds_per_step: float) -> None:
        left, self._spoke = duration(self._seconds_left(step, seconds_per_step)), time.monotonic()
        log.info("Step %d/%d: %s; %s left.", step, self._settings.train.steps, summary, left)

    def _seconds_left(self, step: int, seconds_per_step: float) -> float:
        return seconds_per_step * frames_left(self._settings, step) / self.frames_per_step


def _shortcuts(settings: Settings) -> list[str]:
    name, _, variant = settings.name.partition(":")
    if settings.train.minutes:
        return ["lower train.minutes"]
    tips = [f"use --config={name}:quick"] * (variant != "quick") + ["lower train.steps"]
    if settings.data.path:
        tips.append(f"{'lower' if settings.train.crop else 'set'} train.crop")
        tips += ["set data.resize"] * (not settings.train.crop)
    return tips


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} seconds"


def _tensorboard(run: Run, start: int) -> Any:
    try:
        from tensorboardX import SummaryWriter
    except ImportError:
        raise UserError("train.tensorboard needs tensorboardX: pip install tensorboardX") from None
    return SummaryWriter(str(run.folder / "tensorboard"), purge_step=start + 1)
