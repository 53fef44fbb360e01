"""Turns a budget of time into a number of steps, so that a schedule ends as the time does."""

import dataclasses
import logging
import time
from typing import Any

from bbjax.allocator import keeping_memory
from bbjax.config.keys import MAX_COUNT, Settings
from bbjax.data.source import Source
from bbjax.models import build_model
from bbjax.runs.folder import FITTED
from bbjax.training import devices
from bbjax.training.feeds import feed_of
from bbjax.training.memory import explaining_exhaustion
from bbjax.training.step import fresh_state
from bbjax.training.stepper import Stepper

log = logging.getLogger(__name__)

_TRIAL_SHARE, _LONGEST_TRIAL_SECONDS = 0.02, 10
_FEW_VIDEOS = 64
_ROUND_STEPS = 50  # A GPU's dispatch has to divide the steps between logs, and between saves.
_WARM_STEPS = 6  # The first are slower: memory is new, and SOAP refreshes in each.


@explaining_exhaustion()
def fitted_to_minutes(settings: Settings, source: Source) -> Settings:
    """Times a trial that is thrown away. Levels, logs and saves keep their share of the run."""
    train, mesh = settings.train, devices.training_mesh(settings.train)
    model = build_model(settings.model, train.cropped(source.frame_shape))
    feed, state = feed_of(source, settings, mesh, _FEW_VIDEOS), fresh_state(model, settings)
    stepper = Stepper(model, settings, mesh, feed, state)
    stepper.start_from(state)
    enough, steps, seconds = min(_LONGEST_TRIAL_SECONDS, _TRIAL_SHARE * 60 * train.minutes), 0, 0.0

    def timed(count: int) -> float:
        began = time.monotonic()
        stepper.run_to(stepper.step + count, lambda _: None, lambda: False)
        return devices.largest_anywhere(time.monotonic() - began)[0]

    with keeping_memory():
        timed(_WARM_STEPS)
        while seconds < enough:
            seconds, steps = seconds + timed(more := max(1, steps // 2)), steps + more
    ratio = 60 * train.minutes * steps / seconds / train.steps
    fitted: dict[str, Any] = {
        name: min(MAX_COUNT, max(1, round(ratio * getattr(train, name)))) for name in FITTED
    }
    if fitted["log_every"] >= 2 * _ROUND_STEPS:
        pauses = ("log_every", "checkpoint_every")
        fitted |= {name: -(-fitted[name] // _ROUND_STEPS) * _ROUND_STEPS for name in pauses}
    log.info("%s steps fit in %g minutes here.", f"{fitted['steps']:,}", train.minutes)
    return dataclasses.replace(settings, train=dataclasses.replace(train, **fitted))
