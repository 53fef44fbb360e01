"""The paper's stacked and encoder-decoder models."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.twins.base import Convolutional, as_videos, by_time

State = list[tuple[Tensor, Tensor]]


def cell(layers: list[tuple[Tensor, Tensor]], state: State, x: Tensor) -> tuple[State, Tensor]:
    after = []
    for (kernel, bias), (h, c) in zip(layers, state, strict=True):
        joined = torch.cat([x, h], 1)
        if kernel.ndim == 2:
            gates = functional.linear(joined, kernel, bias)
        else:
            joined = joined.contiguous(memory_format=torch.channels_last)
            gates = functional.conv2d(joined, kernel, bias, padding=kernel.shape[-1] // 2)
        i, f, o, g = gates.chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        x = o.sigmoid() * c.tanh()
        after.append((x, c))
    return after, x


class Recurrent(Convolutional):
    """Compiling takes one frame's step: a whole unrolled clip would take many minutes."""

    def __init__(self, weights: dict[str, np.ndarray], options: Any, compiled: bool) -> None:
        super().__init__(weights)
        self.options = options
        self.cell = torch.compile(cell, dynamic=False) if compiled else cell

    def loss(self, clips: Tensor, context: int, own_input: list[bool]) -> Tensor:
        x = self._inputs(clips)
        if self.options["name"] == "stacked":
            return _mse(self._run("stack", None, x[:-1], own_input)[1], x[1:])
        state, _ = self._run("encoder", None, x[:context], [False] * context)
        own = own_input[context - 1 :]
        loss = _mse(self._run("decoder", state, x[context - 1 : -1], own)[1], x[context:])
        if self.options["reconstruct"]:
            past, own = x[:context][::-1], (own + own[-1:] * context)[:context]
            _, outputs = self._run("reconstructor", state, past[:1] + past[:-1], own)
            loss = loss + _mse(outputs, past)
        return loss

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        x, stacked = self._inputs(context), self.options["name"] == "stacked"
        reader, writer, seen = ("stack", "stack", x[:-1]) if stacked else ("encoder", "decoder", x)
        state, _ = self._run(reader, None, seen, [False] * len(seen))
        _, outputs = self._run(writer, state, x[-1:] * horizon, [False] + [True] * (horizon - 1))
        future = as_videos(outputs) if self.options["kernels"] else torch.stack(outputs, 1)
        return (future.reshape(len(context), horizon, *context.shape[2:]) + 1) / 2

    def _inputs(self, videos: Tensor) -> list[Tensor]:
        x = by_time(2 * videos - 1)
        return list(x if self.options["kernels"] else x.flatten(2))

    def _run(
        self, stack: str, state: State | None, inputs: list[Tensor], own_input: list[bool]
    ) -> tuple[State, list[Tensor]]:
        names = [f"{stack}/layer_{i}/gates" for i in range(len(self.options["channels"]))]
        layers = [(self.weights[f"{n}/kernel"], self.weights[f"{n}/bias"]) for n in names]
        kind = inputs[0].device.type
        if torch.is_autocast_enabled(kind):  # Once for the clip, not at each frame.
            layers = [(kernel.bfloat16(), bias.bfloat16()) for kernel, bias in layers]
        state = state or [(_zeros(inputs[0], b), _zeros(inputs[0], b)) for _, b in layers]
        outputs: list[Tensor] = []
        for frame, own in zip(inputs, own_input, strict=True):
            state, output = self.cell(layers, state, outputs[-1] if own else frame)
            outputs.append(output)
        return state, outputs


def _zeros(x: Tensor, bias: Tensor) -> Tensor:
    return x.new_zeros(len(x), *x.shape[2:], len(bias) // 4).movedim(-1, 1)


def _mse(outputs: list[Tensor], truth: list[Tensor]) -> Tensor:
    return functional.mse_loss(torch.stack(outputs), torch.stack(truth))
