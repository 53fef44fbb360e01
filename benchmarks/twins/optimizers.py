"""Muon and SOAP, as someone who wanted them quick in PyTorch would write them."""

import collections
from typing import Any

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """Batched by shape. PyTorch's own always iterates in bfloat16, which many CPUs only emulate."""

    def __init__(self, kernels: list[Tensor], rate: float, weight_decay: float) -> None:
        super().__init__(kernels, {})
        self.rate, self.decay, self.shapes = rate, weight_decay, collections.defaultdict(list)
        for kernel in kernels:
            self.shapes[kernel.shape].append(kernel)
        self.means = {s: group[0].new_zeros(len(group), *s) for s, group in self.shapes.items()}
        native = kernels[0].is_cuda or torch.cpu._is_avx512_bf16_supported()
        self.dtype = torch.bfloat16 if native else torch.float32

    @torch.no_grad()
    def step(self) -> None:
        for (rows, columns), group in self.shapes.items():
            gradient = torch.stack([kernel.grad for kernel in group])
            x = gradient.lerp(self.means[rows, columns].lerp_(gradient, 0.05), 0.95)
            x = (x.mT if rows > columns else x).to(self.dtype)
            x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
            for _ in range(5):
                gram = x @ x.mT
                x = torch.baddbmm(
                    x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
                )
            directions = (x.mT if rows > columns else x).float().unbind()
            torch._foreach_mul_(group, 1 - self.rate * self.decay)
            torch._foreach_add_(group, directions, alpha=-self.rate * max(1, columns / rows) ** 0.5)


class Soap(torch.optim.Optimizer):
    """Each layer is one matrix, of a kernel and its bias. Its bases are renewed every 20 steps."""

    def __init__(self, layers: list[tuple[Tensor, Tensor]], rate: float) -> None:
        super().__init__([weight for layer in layers for weight in layer], {})
        self.layers, self.rate, self.count = layers, rate, 0

    @torch.no_grad()
    def step(self) -> None:
        self.count += 1
        for kernel, bias in self.layers:
            gradient = torch.cat([kernel.grad.flatten(1), bias.grad[:, None]], 1)
            direction = self._direction(gradient, self.state[kernel])
            kernel.sub_(direction[:, :-1].reshape(kernel.shape), alpha=self.rate)
            bias.sub_(direction[:, -1], alpha=self.rate)

    def _direction(self, gradient: Tensor, state: dict[str, Any]) -> Tensor:
        if not state:
            bases = [torch.eye(side, device=gradient.device) for side in gradient.shape]
            state |= {"mean": 0 * gradient, "variance": 0 * gradient, "bases": bases}
            state["grams"] = [0 * basis for basis in bases]
        for gram, side in zip(state["grams"], (gradient, gradient.T), strict=True):
            gram.addmm_(side, side.T, beta=0.98, alpha=0.02)
        if self.count % 20 == 1:
            shifted = (
                g + 1e-6 * g.trace() / len(g) * torch.eye(len(g), device=g.device)
                for g in state["grams"]
            )
            bases = [torch.linalg.eigh(gram).eigenvectors for gram in shifted]
            left, right = ((a.T @ b).square() for a, b in zip(state["bases"], bases, strict=True))
            state |= {"bases": bases, "variance": left.T @ state["variance"] @ right}
        left, right = state["bases"]
        variance = state["variance"].lerp_((left.T @ gradient @ right).square(), 0.02)
        mean = left.T @ state["mean"].lerp_(gradient, 0.05) @ right / (1 - 0.95**self.count)
        return left @ (mean / ((variance / (1 - 0.98**self.count)).sqrt() + 1e-8)) @ right.T
