"""Keeps the devices busy: many steps to a dispatch, and the host one dispatch ahead."""

from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh

from bbjax.models.base import Model
from bbjax.settings import Settings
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
        self._losses: list[tuple[jax.Array, int]] = []
        example = (self.state, feed.stored, feed.orders(range(1)), 1)
        self._steps = make_steps(model, settings, mesh, feed.cut).lower(*example).compile()
        require_room(self._steps, len(mesh.local_devices))

    def set_pace(self, seconds_per_step: float) -> None:
        fitting = int(_DISPATCH_SECONDS / max(seconds_per_step, 1e-9))
        self._burst = min(self._feed.capacity, max(1, fitting))

    def run_to(self, goal: int, tick: Callable[[int], None], halt: Callable[[], bool]) -> None:
        """Takes steps until `goal`, or until `halt()` after a dispatch, and waits for them."""
        while self.step < goal:
            count = min(self._burst, goal - self.step)
            orders = self._feed.orders(range(self.step, self.step + count))
            self.state, losses = self._steps(self.state, self._feed.stored, orders, count)
            jax.block_until_ready(self._losses[-1:])
            self._losses.append((losses, count))
            self.step += count
            tick(count)
            if halt():
                break
        jax.block_until_ready(self._losses[-1:])

    def take_loss(self) -> float:
        """The mean since it was last taken."""
        losses, self._losses = [np.asarray(found)[:count] for found, count in self._losses], []
        return float(np.concatenate(losses).mean())
