"""What a run shows and logs while it trains."""

import contextlib
import logging
import time
from typing import Any

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from bbjax.errors import UserError
from bbjax.machine import hardware
from bbjax.runs import Run
from bbjax.settings import Settings
from bbjax.training.devices import is_first_process

log = logging.getLogger(__name__)

_LONG_RUN_HOURS = 6


class Progress(contextlib.ExitStack):
    """The progress bar, `metrics.jsonl` and TensorBoard, from step `start` on.

    Only the first of several processes shows or writes anything.
    """

    def __init__(self, run: Run, settings: Settings, start: int, devices: int = 1) -> None:
        super().__init__()
        self._run, self._settings, self._train = run, settings, settings.train
        self._devices, self._writes, self._board = devices, is_first_process(), None
        if self._writes:
            if self._train.tensorboard:
                self._board = self.enter_context(_tensorboard(run, start))
            run.rewind_log(start)
        earlier = run.rows()
        self._began = time.monotonic() - (earlier[-1]["wall_seconds"] if earlier else 0)
        self._mark = (start, time.monotonic())
        self.enter_context(logging_redirect_tqdm([logging.getLogger("bbjax")]))
        hidden = None if self._writes else True
        self._bar = self.enter_context(
            tqdm(
                total=self._train.steps, initial=start, unit="step", disable=hidden, smoothing=0.02
            )
        )

    def tick(self, steps: int = 1) -> None:
        self._bar.update(steps)

    def restart_clock(self, step: int) -> None:
        """Leaves what has just happened, such as compiling or saving, out of the speed."""
        self._mark = (step, time.monotonic())

    def seconds_per_step(self, step: int) -> float:
        return (time.monotonic() - self._mark[1]) / max(1, step - self._mark[0])

    def announce_duration(self, step: int) -> None:
        seconds = self.seconds_per_step(step) * (self._train.steps - step)
        if seconds > 3600 * _LONG_RUN_HOURS:
            name = self._settings.name.partition(":")[0]
            log.warning(
                "This run will take about %s on this device. For a result in 10 minutes, use "
                "--config=%s:quick. Ctrl-C saves, and the same command resumes.",
                *(duration(seconds), name),
            )

    def log(self, step: int, seconds_per_step: float, values: dict[str, Any]) -> None:
        if not self._writes:
            return
        speed = self._train.batch_size * self._train.clip_frames / seconds_per_step
        numbers = values | {"frames_per_second": round(speed, 1)}
        wall = round(time.monotonic() - self._began, 1)
        machine = {"wall_seconds": wall, "hardware": hardware(), "devices": self._devices}
        self._run.log({"step": step, **numbers, **machine})
        if self._board:
            for name, value in numbers.items():
                self._board.add_scalar(name, float(value), step)
        summary = f"loss {values['loss']:.4g}, {speed:,.0f} frames/s"
        self._bar.set_postfix_str(summary, refresh=False)
        if "one_step_mse" in values:
            summary += f"; validation MSE {values['one_step_mse']:.3g} at one step"
            summary += f", {values['rollout_mse']:.3g} rolled out"
        if self._bar.disable or "one_step_mse" in values:
            left = duration(seconds_per_step * (self._train.steps - step))
            log.info("Step %d/%d: %s; %s left.", step, self._train.steps, summary, left)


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
