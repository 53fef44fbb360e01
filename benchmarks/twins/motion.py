"""The parts of `flow` that have no weights, on planes `[N, K, H, W]`."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_WINDOWS = (math.inf, 14.0, 6.0, 2.5, 1.0)
_TINY = 1e-7


def pooled(x: Tensor, side: int) -> Tensor:
    return (
        x if side == 1 else functional.avg_pool2d(x.flatten(0, -3), side).unflatten(0, x.shape[:-2])
    )


def resized(x: Tensor, size: torch.Size) -> Tensor:
    return functional.interpolate(x, tuple(size[-2:]), mode="bilinear")


def softened(x: Tensor, reach: int = 1) -> Tensor:
    x, far = functional.pad(x, (reach,) * 4, "replicate"), 2 * reach
    x = x[..., :-far, :] + 2 * x[..., reach:-reach, :] + x[..., far:, :]
    return (x[..., :-far] + 2 * x[..., reach:-reach] + x[..., far:]) / 16


def blurred(x: Tensor, *deviations: float) -> Tensor:
    def gaussians(side: int) -> Tensor:
        places = torch.arange(side, device=x.device)
        widths = torch.tensor(deviations, device=x.device).clamp(min=0.1)
        distance = (places[:, None] - places) / widths[:, None, None]
        weights = torch.exp(-0.5 * distance**2) * (distance.abs() < 5)
        return weights / weights.sum(2, keepdim=True)

    across = torch.einsum("...hw,sjw->s...hj", x, gaussians(x.shape[-1]))
    return torch.einsum("s...hj,sih->s...ij", across, gaussians(x.shape[-2]))


def places(x: Tensor) -> tuple[Tensor, Tensor]:
    """The row and the column of each pixel, and of the last."""
    axes = [torch.arange(side, device=x.device, dtype=torch.float32) for side in x.shape[2:]]
    grid = torch.stack(torch.meshgrid(axes, indexing="ij"))
    return grid, grid[:, -1:, -1:]


def warped(x: Tensor, shift: Tensor) -> Tensor:
    grid, last = places(x)
    source = (2 * (grid - shift) / last - 1).flip(1).permute(0, 2, 3, 1)
    return functional.grid_sample(x, source, padding_mode="border", align_corners=True)


def filled(x: Tensor, seen: Tensor) -> Tensor:
    known = blurred(
        pooled(torch.stack([torch.where(seen, x, 0), seen.float()]), 4), 0.7, 3, 12, math.inf
    )
    total, count = sum(w * blur for w, blur in zip((1, 3e-2, 1e-3, 1e-5), known, strict=True))
    return torch.where(seen, x, resized(total / (count + 1e-12), x.shape))


def estimate_motion(frames: Tensor, seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    pyramid = {1: torch.cat([frames, seen.all(1, keepdim=True).float()], 1)}
    for side in (1, 2, 4):
        pyramid[2 * side] = pooled(softened(pyramid[side]), 2)
    guide, evidence, guides = frames.new_zeros(len(frames), 2, 1, 1), [], {}
    for side in (8, 4, 2, 1):
        level = pyramid[side]
        terms = _equations(level[:, :-1], level[:, -1:] ** 4, resized(guide / side, level.shape))
        sums = pooled(terms, max(1, 4 // side))
        found = side * _solved(sums.mean(1))
        guides[side] = guide = found[:, 3]
        if side <= 4:
            misfit = sums[:, :, 5]
            evidence += [(sums[:, :, 0] + sums[:, :, 2]).mean(1), misfit.mean(1), misfit[:, -1]]
    lately, zero = _solved(sums[:, -1]) - found, 0 * found[:, :1]
    coarse = blurred(guides[4] - guide, _WINDOWS[2]).transpose(0, 1)
    parts = torch.cat([*(part.diff(dim=1, prepend=zero) for part in (found, lately)), coarse], 1)
    stacked = torch.cat(blurred(torch.stack(evidence, 1), 1.0, 6.0).unbind(), 1)
    return parts / 4, guide / 4, (stacked + _TINY).log()


def _equations(frames: Tensor, weight: Tensor, guess: Tensor) -> Tensor:
    before, after = warped(frames[:, :-1], guess), frames[:, 1:]
    down, right = (_slope((before + after) / 2, axis) for axis in (2, 3))
    misfit = (after - before).square()
    target = down * guess[:, :1] + right * guess[:, 1:] - (after - before)
    usual = 4 * misfit.mean((2, 3), keepdim=True) + down**2 + right**2 + _TINY
    trust = weight / (1 + misfit / usual)
    terms = (down * down, down * right, right * right, down * target, right * target)
    return torch.stack([*(trust * term for term in terms), weight * misfit], 2)


def _slope(x: Tensor, axis: int) -> Tensor:
    steps = x.diff(dim=axis)
    first, last = steps.narrow(axis, 0, 1), steps.narrow(axis, -1, 1)
    return (torch.cat([first, steps], axis) + torch.cat([steps, last], axis)) / 2


def _solved(sums: Tensor) -> Tensor:
    contrast, found = (sums[:, 0] + sums[:, 2]).mean((1, 2), keepdim=True), [0 * sums[:, :2]]
    for index, window in enumerate(blurred(sums[:, :5], *_WINDOWS)):
        (yy, xy, xx, y, x), pull = window.unbind(1), (0.03 if index else 1e-3) * contrast + _TINY
        yy, xx, y, x = yy + pull, xx + pull, y + pull * found[-1][:, 0], x + pull * found[-1][:, 1]
        found.append(
            torch.stack([xx * y - xy * x, yy * x - xy * y], 1) / (yy * xx - xy * xy)[:, None]
        )
    return torch.stack(found[1:], 1)
