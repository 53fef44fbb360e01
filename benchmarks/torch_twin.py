"""The paper's seq2seq in PyTorch, channels-last, with the weights of a bbjax model."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

State = list[tuple[Tensor, Tensor]]


class Stack(nn.Module):
    """ConvLSTM cells, copied from the parameters of a `bbjax.models.cells.Stack`."""

    def __init__(self, params: dict[str, Any]) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for index in range(len(params)):
            gates = params[f"layer_{index}"]["gates"]
            size, _, inputs, outputs = gates["kernel"].shape
            layer = nn.Conv2d(inputs, outputs, size, padding=size // 2)
            kernel = torch.tensor(np.asarray(gates["kernel"])).permute(3, 2, 0, 1)
            layer.load_state_dict({"weight": kernel, "bias": torch.tensor(np.array(gates["bias"]))})
            self.layers.append(layer)

    def zero_state(self, x: Tensor) -> State:
        shapes = [(len(x), layer.out_channels // 4, *x.shape[2:]) for layer in self.layers]
        zeros = [x.new_zeros(s).contiguous(memory_format=torch.channels_last) for s in shapes]
        return [(zero, zero) for zero in zeros]

    def forward(self, state: State, x: Tensor) -> tuple[State, Tensor]:
        after = []
        for layer, (h, c) in zip(self.layers, state, strict=True):
            joined = torch.cat([x, h], 1).contiguous(memory_format=torch.channels_last)
            i, f, o, g = layer(joined).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            x = o.sigmoid() * c.tanh()
            after.append((x, c))
        return after, x


class Seq2Seq(nn.Module):
    """Returns the loss of the blind regime on clips `[N, T, H, W, C]` in [0, 1]."""

    def __init__(self, params: dict[str, Any], context: int) -> None:
        super().__init__()
        self.encoder, self.decoder = Stack(params["encoder"]), Stack(params["decoder"])
        self.context = context
        self.to(memory_format=torch.channels_last)

    def forward(self, clips: Tensor) -> Tensor:
        frames = (2 * clips - 1).permute(1, 0, 4, 2, 3)
        state = self.encoder.zero_state(frames[0])
        for frame in frames[: self.context]:
            state, _ = self.encoder(state, frame)
        frame, errors = frames[self.context - 1], []
        for truth in frames[self.context :]:
            state, frame = self.decoder(state, frame)
            errors.append((frame - truth).square().mean())
        return torch.stack(errors).mean()

    def gradients(self) -> dict[str, Any]:
        """The gradients of the last backward pass, named and laid out as in bbjax."""

        def gates(layer: nn.Conv2d) -> dict[str, np.ndarray]:
            kernel = layer.weight.grad.permute(2, 3, 1, 0)
            return {"kernel": kernel.cpu().numpy(), "bias": layer.bias.grad.cpu().numpy()}

        return {
            name: {f"layer_{i}": {"gates": gates(layer)} for i, layer in enumerate(stack.layers)}
            for name, stack in self.named_children()
        }
