"""Keeps the devices busy: many steps to a dispatch, and the host one dispatch ahead."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from bbjax.config.keys import Settings
from bbjax.models.base import Model
from bbjax.training.devices import replicated, spread
from bbjax.training.feeds import Feed
from bbjax.training.memory import require_room
from bbjax.training.step import TrainState, make_steps

_DISPATCH_SECONDS = 0.5  # Short enough that the progress bar and Ctrl-C stay prompt.


class Stepper:
    """Owns the state while it trains.

    Attributes:
        state: The latest, on every device.
        step: Its step, known without asking the devices.
    """

    def __init__(
        self, model: Model, settings: Settings, mesh: Mesh, feed: Feed, state: TrainState
    ) -> None:
        self.step, self._feed, self._burst = int(state.step), feed, 1
        self.state = spread(state, replicated(mesh))
        self._figures: list[tuple[dict[str, Any], int]] = []
        example = (self.state, feed.stored, feed.requests(range(1)), 1)
        self._steps = make_steps(model, settings, mesh, feed.cut).lower(*example).compile()
        require_room(self._steps, len(mesh.local_devices))

    def set_pace(self, seconds_per_step: float) -> None:
        fitting = int(_DISPATCH_SECONDS / max(seconds_per_step, 1e-9))
        self._burst = min(self._feed.capacity, max(1, fitting))

    def run_to(self, goal: int, tick: Callable[[int], None], halt: Callable[[], bool]) -> None:
        """Takes steps until `goal`, or until `halt()` after a dispatch, and waits for them."""
        while self.step < goal:
            count = min(self._burst, goal - self.step)
            requests = self._feed.requests(range(self.step, self.step + count))
            self.state, figures = self._steps(self.state, self._feed.stored, requests, count)
            jax.block_until_ready(self._figures[-1:])
            self._figures.append((figures, count))
            self.step += count
            tick(count)
            if halt():
                break
        jax.block_until_ready(self._figures[-1:])

    def take_figures(self) -> dict[str, float]:
        """The loss and the model's other figures: their means since they were last taken."""
        taken, self._figures = self._figures, []
        return {
            name: float(np.concatenate([np.asarray(f[name])[:count] for f, count in taken]).mean())
            for name in taken[0][0]
        }
