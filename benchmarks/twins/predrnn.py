"""`predrnn`. Compiling takes one frame's step."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.twins.base import Convolutional, as_videos, by_time, fold, unfold

State = tuple[list[tuple[Tensor, Tensor]], Tensor]


def _remembered(memory: Tensor, gates: Tensor) -> Tensor:
    i, f, g = gates.chunk(3, 1)
    return (f + 1).sigmoid() * memory + i.sigmoid() * g.tanh()


class PredRNN(Convolutional):
    def __init__(self, weights: dict[str, np.ndarray], options: Any, compiled: bool) -> None:
        super().__init__(weights)
        self.options = options
        if compiled:
            self._step = torch.compile(self._step, dynamic=False)

    def loss(self, clips: Tensor, context: int, own_input: list[bool]) -> Tensor:
        predicted = self._run(clips, own_input)
        return (as_videos(predicted) - clips[:, 1:]).square().mean()

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        own_input = [False] * context.shape[1] + [True] * (horizon - 1)
        return as_videos(self._run(context, own_input)[-horizon:])

    def _run(self, videos: Tensor, own_input: list[bool]) -> list[Tensor]:
        patch, outputs = self.options["patch"], []
        inputs = [fold(frame, patch) for frame in by_time(videos)]

        def zero() -> Tensor:
            shape = (len(videos), *inputs[0].shape[2:], self.options["width"])
            return (
                videos.new_zeros(shape).permute(0, 3, 1, 2).requires_grad_(torch.is_grad_enabled())
            )

        state = [(zero(), zero()) for _ in range(self.options["blocks"])], zero()
        for time, own in enumerate(own_input):
            state, output = self._step(state, outputs[-1] if own else inputs[time])
            outputs.append(output)
        return [unfold(output, patch) for output in outputs]

    def _step(self, state: State, x: Tensor) -> tuple[State, Tensor]:
        (layers, m), after, width = state, [], self.options["width"]
        for index, (h, c) in enumerate(layers):
            name = f"stack/layer_{index}"
            of_x, of_h = self.conv(f"{name}/input", x), self.conv(f"{name}/hidden", h)
            c = _remembered(c, of_x[:, : 3 * width] + of_h[:, : 3 * width])
            m = _remembered(m, of_x[:, 3 * width : -width] + self.conv(f"{name}/memory", m))
            both = torch.cat([c, m], 1)
            o = of_x[:, -width:] + of_h[:, -width:] + self.conv(f"{name}/gate", both)
            x = o.sigmoid() * self.conv(f"{name}/output", both).tanh()
            after.append((x, c))
        return (after, m), self.conv("stack/readout", x)
