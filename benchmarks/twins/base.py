"""What the twins share: bbjax's weights as PyTorch parameters, and their gradients back again."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


def adam(weights: list[nn.Parameter], rate: float) -> torch.optim.Optimizer:
    return torch.optim.Adam(weights, rate, fused=True, capturable=weights[0].is_cuda)


class Twin(nn.Module):
    """Takes videos `[N, T, H, W, C]` in [0, 1].

    Args:
        weights: Arrays by their `/`-separated names in bbjax.
    """

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        super().__init__()
        self.weights = nn.ParameterDict(
            {k: self.stored(torch.tensor(v)) for k, v in weights.items()}
        )

    def stored(self, array: Tensor) -> Tensor:
        """A bbjax array in the layout that suits PyTorch."""
        return array

    def restored(self, array: Tensor) -> Tensor:
        return array

    def gradients(self) -> dict[str, np.ndarray]:
        return {k: self.restored(v.grad).cpu().numpy() for k, v in self.weights.items()}

    def loss(self, clips: Tensor, context: int, own_input: list[bool]) -> Tensor:
        raise NotImplementedError

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        raise NotImplementedError

    def optimizers(self, train: Any) -> list[torch.optim.Optimizer]:
        return [adam(list(self.parameters()), train.learning_rate)]


class Convolutional(Twin):
    """Keeps kernels as PyTorch does, with channels last in memory."""

    def stored(self, array: Tensor) -> Tensor:
        if array.ndim == 4:
            return array.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        return array.t().contiguous()

    def restored(self, array: Tensor) -> Tensor:
        return array.permute(2, 3, 1, 0) if array.ndim == 4 else array.t()

    def conv(self, name: str, x: Tensor, stride: int = 1, dilation: int = 1) -> Tensor:
        kernel, bias = self.weights[f"{name}/kernel"], self.weights.get(f"{name}/bias")
        reach, groups = dilation * (kernel.shape[-1] // 2), x.shape[1] // kernel.shape[1]
        return functional.conv2d(x, kernel, bias, stride, reach, dilation, groups)


def fold(x: Tensor, side: int) -> Tensor:
    squares = x.permute(0, 2, 3, 1).unflatten(2, (-1, side)).unflatten(1, (-1, side))
    return squares.transpose(2, 3).flatten(3).permute(0, 3, 1, 2)


def unfold(x: Tensor, side: int) -> Tensor:
    squares = x.permute(0, 2, 3, 1).unflatten(3, (side, side, -1)).transpose(2, 3)
    return squares.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


def by_time(videos: Tensor) -> Tensor:
    """`[T, N, C, H, W]`, with channels last in memory."""
    return videos.transpose(0, 1).contiguous().permute(0, 1, 4, 2, 3)


def as_videos(frames: list[Tensor]) -> Tensor:
    return torch.stack([frame.permute(0, 2, 3, 1) for frame in frames], 1).float()
