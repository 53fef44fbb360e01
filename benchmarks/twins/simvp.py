"""`simvp`, for frames whose sides its patches and strides divide."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.twins.base import Convolutional, fold, unfold


class SimVP(Convolutional):
    def __init__(self, weights: dict[str, np.ndarray], options: Any, compiled: bool) -> None:
        super().__init__(weights)
        self.options = options
        for name in (name.removesuffix("/scale") for name in weights if "_norm/scale" in name):
            self.register_buffer(f"{name}/mean", torch.zeros(len(weights[f"{name}/scale"])))
            self.register_buffer(f"{name}/var", torch.ones(len(weights[f"{name}/scale"])))
        if compiled:
            self._leap = torch.compile(self._leap, dynamic=False)

    def loss(self, clips: Tensor, context: int, own_input: list[bool]) -> Tensor:
        future = self._run(clips[:, :context], clips.shape[1] - context, training=True)
        return (future - clips[:, context:]).square().mean()

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        return self._run(context, horizon, training=False)

    def _run(self, context: Tensor, horizon: int, training: bool) -> Tensor:
        leaps = [context[:, -self.options["window"] :].contiguous()]
        for _ in range(-(-horizon // self.options["window"])):
            leaps.append(self._leap(leaps[-1], training).float().contiguous())
        return torch.cat(leaps[1:], 1)[:, :horizon]

    def _leap(self, frames: Tensor, training: bool) -> Tensor:
        window, patch = self.options["window"], self.options["patch"]
        x = first = self._stage("encoder_0", fold(frames.flatten(0, 1).permute(0, 3, 1, 2), patch))
        for index, stride in enumerate((2, 1, 2), 1):
            x = self._stage(f"encoder_{index}", x, stride)
        x = x.unflatten(0, (-1, window)).permute(0, 3, 4, 1, 2).flatten(3).permute(0, 3, 1, 2)
        for index, drop in enumerate(
            np.linspace(self.options["drop"], 0, self.options["blocks"]).tolist()
        ):
            x = self._block(f"block_{index}", x, drop, training)
            x = x if index else self.conv("narrow", x)
        x = self.conv("widen", x).unflatten(1, (window, -1)).flatten(0, 1)
        x = x.contiguous(memory_format=torch.channels_last)
        for index, growth in enumerate((2, 1, 2)):
            x = self._stage(f"decoder_{index}", x, growth=growth)
        x = unfold(self.conv("readout", self._stage("decoder_3", x + first)), patch)
        return x.permute(0, 2, 3, 1).reshape(frames.shape)

    def _affine(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}/scale"], self.weights[f"{name}/bias"]

    def _stage(self, name: str, x: Tensor, stride: int = 1, growth: int = 1) -> Tensor:
        x = unfold(self.conv(f"{name}/conv", x, stride), growth)
        return functional.silu(functional.group_norm(x, 2, *self._affine(f"{name}/norm")))

    def _block(self, name: str, x: Tensor, drop: float, training: bool) -> Tensor:
        for part, branch in (("attention", self._attention), ("mlp", self._mlp)):
            norm = f"{name}/{part}_norm"
            running = getattr(self, f"{norm}/mean"), getattr(self, f"{norm}/var")
            y = branch(name, functional.batch_norm(x, *running, *self._affine(norm), training))
            kept = functional.dropout(x.new_ones(len(x), 1, 1, 1), drop, training)
            x = x + y * (kept * self.weights[f"{name}/{part}_gain"][:, None, None])
        return x

    def _attention(self, name: str, x: Tensor) -> Tensor:
        near = self.conv(f"{name}/near", functional.gelu(self.conv(f"{name}/attention_in", x)))
        gates = self.conv(f"{name}/gate", self.conv(f"{name}/far", near, dilation=3))
        return self.conv(f"{name}/attention_out", functional.glu(gates, 1)) + x

    def _mlp(self, name: str, x: Tensor) -> Tensor:
        mixed = self.conv(f"{name}/mlp_mix", self.conv(f"{name}/mlp_in", x))
        return self.conv(f"{name}/mlp_out", functional.gelu(mixed))
