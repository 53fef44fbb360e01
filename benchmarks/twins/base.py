"""What the twins share: bbjax's weights as PyTorch parameters, and their gradients back again."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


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
        return [torch.optim.Adam(self.parameters(), train.learning_rate, fused=True)]


def by_time(videos: Tensor) -> Tensor:
    """`[T, N, C, H, W]`, with channels last in memory."""
    return videos.transpose(0, 1).contiguous().permute(0, 1, 4, 2, 3)


def as_videos(frames: list[Tensor]) -> Tensor:
    return torch.stack([frame.permute(0, 2, 3, 1) for frame in frames], 1).float()
