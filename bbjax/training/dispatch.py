"""Keeps the devices busy: many steps to a dispatch, and the host one dispatch ahead."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from bbjax.config.keys import Settings
from bbjax.models.base import Model
from bbjax.nn.kernels.compiler import GRAPH
from bbjax.training import pipeline, soap
from bbjax.training.devices import replicated, spread
from bbjax.training.memory import require_room
from bbjax.training.optimizers import Custom
from bbjax.training.step import TrainState, make_steps

_DISPATCH_SECONDS = 0.5  # Short enough that the progress bar and Ctrl-C stay prompt.
_FEWEST_SAVED = 5000  # Dispatches that a second program must save to be worth compiling.


class Dispatcher:
    """Owns the state while it trains. It compiles at once, from a state's shapes alone.

    Attributes:
        state: The latest, on every device.
        step: Its step, known without asking the devices.
        settings: Those that its programs were compiled for.
    """

    def __init__(
        self,
        model: Model,
        settings: Settings,
        mesh: Mesh,
        batches: pipeline.Pipeline,
        state: TrainState,
        custom: Custom = None,
    ) -> None:
        self._model, self._batches, self._mesh, self._burst = model, batches, mesh, 1
        self.settings, self._custom = settings, custom
        self._scalars: list[dict[str, Any]] = []
        self._shapes = jax.tree.map(
            lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=replicated(mesh)),
            state,
        )
        self._steps = make_steps(model, settings, mesh, batches.cut, custom)
        # On a GPU the host picks the steps at which SOAP refreshes. A CPU would only compile twice.
        self._picks = settings.train.optimizer == "soap" and pipeline.steps_in_a_dispatch() > 1
        self._programs: dict[tuple[int, bool | None], jax.stages.Compiled] = {}
        for refresh in (True, False) if self._picks else (None,):
            require_room(self._compile(1, refresh), len(mesh.local_devices))

    def start_from(self, state: TrainState) -> None:
        self.step, self.state = int(state.step), spread(state, replicated(self._mesh))

    def follow(self, settings: Settings) -> None:
        """Compiles again, for a schedule of another length."""
        self.settings = settings
        self._steps = make_steps(self._model, settings, self._mesh, self._batches.cut, self._custom)
        for count, refresh in self._programs:
            self._compile(count, refresh)

    def set_pace(self, seconds_per_step: float) -> None:
        """Compiles a dispatch of several steps, to fit between logs and saves, or refreshes."""
        if self._model.implementation.endswith(GRAPH):
            return  # A step is one launch already, and is run as it was timed.
        train = self.settings.train
        most = min(self._batches.capacity, int(_DISPATCH_SECONDS / max(seconds_per_step, 1e-9)))
        if self._picks:
            burst = min(most, soap.REFRESH_STEPS - 1)
        else:
            between = math.gcd(train.log_every, train.checkpoint_every)
            burst = max((n for n in range(2, most + 1) if between % n == 0), default=1)
        if burst > 1 and (train.steps - self.step) * (1 - 1 / burst) >= _FEWEST_SAVED:
            self._burst = burst
            self._compile(burst, False if self._picks else None)

    def run_to(self, goal: int, tick: Callable[[int], None], halt: Callable[[], bool]) -> None:
        """Takes steps until `goal`, or until `halt()` after a dispatch, and waits for them."""
        while self.step < goal:
            count, refresh = self._next_dispatch(goal)
            program = self._programs[count, refresh]
            requests = self._batches.requests(range(self.step, self.step + count))
            self.state, scalars = program(self.state, self._batches.stored, requests)
            jax.block_until_ready(self._scalars[-1:])
            self._scalars.append(scalars)
            self.step += count
            tick(count)
            if halt():
                break
        self._batches.prepare(range(self.step, self.step + self._burst))
        jax.block_until_ready(self._scalars[-1:])

    def take_scalars(self) -> dict[str, float]:
        """The loss and the model's other scalars: their means since they were last taken."""
        taken, self._scalars = jax.device_get(self._scalars), []
        return {name: float(np.concatenate([f[name] for f in taken]).mean()) for name in taken[0]}

    def _next_dispatch(self, goal: int) -> tuple[int, bool | None]:
        count = self._burst if goal - self.step >= self._burst else 1
        if not self._picks:
            return count, None
        due = [soap.refreshes_at(self.step + ahead) for ahead in range(count)]
        return 1 if any(due) else count, due[0]

    def _compile(self, count: int, refresh: bool | None) -> jax.stages.Compiled:
        given = self._shapes, self._batches.stored, self._batches.requests(range(count))
        self._programs[count, refresh] = self._steps.lower(*given, count, refresh).compile()
        return self._programs[count, refresh]
