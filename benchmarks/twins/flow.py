"""`flow`, for grey frames whose sides are multiples of 16."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.twins import motion
from benchmarks.twins.base import Convolutional
from benchmarks.twins.motion import blurred, pooled, resized, softened, warped
from benchmarks.twins.optimizers import Soap

Scene = tuple[Tensor, Tensor, Tensor]
_BLURS = (0.0, 1.0, 2.5, 6.0, 16.0)


class Flow(Convolutional):
    """`options["steps"]` are the lead times that bbjax drew for this batch."""

    def __init__(self, weights: dict[str, np.ndarray], options: Any, compiled: bool) -> None:
        super().__init__(weights)
        self.options = options
        self.register_buffer("steps", torch.tensor(options["steps"]).long())
        if compiled:
            for method in ("_scene", "_frame"):
                setattr(self, method, torch.compile(getattr(self, method), dynamic=False))

    def loss(self, clips: Tensor, context: int, own_input: list[bool]) -> Tensor:
        scene, leads = self._scene(self._window(clips[:, :context])), self.options["leads"]
        clip = torch.arange(len(clips), device=clips.device).repeat_interleave(leads)
        shift = torch.stack(_path(scene[2], clips.shape[1] - context))[self.steps, clip]
        best = self._frame(scene[0][clip], scene[1][clip], shift, self.steps + 1.0)
        truth, below = clips[clip, context + self.steps, :, :, 0], best.clamp(max=0)
        miss = best.relu() + (truth > 0) * (below - below.detach()) - truth
        rooted = (miss.square().mean((1, 2)) + 1e-6) ** self.options["loss_power"]
        return rooted.mean() + self.options["absolute"] * miss.abs().mean()

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        pixels, cells, velocity = self._scene(self._window(context))
        frames = [
            self._frame(pixels, cells, shift, context.new_full((len(context),), lead))
            for lead, shift in enumerate(_path(velocity, horizon), 1)
        ]
        return torch.stack(frames, 1)[..., None].float()

    def optimizers(self, train: Any) -> list[torch.optim.Optimizer]:
        names = [name.removesuffix("kernel") for name in self.weights if name.endswith("kernel")]
        layers = [(self.weights[f"{name}kernel"], self.weights[f"{name}bias"]) for name in names]
        return [Soap(layers, train.learning_rate)]

    def _window(self, context: Tensor) -> Tensor:
        return context[:, -self.options["window"] :, :, :, 0].contiguous()

    def _scene(self, x: Tensor) -> Scene:
        with torch.autocast(x.device.type, enabled=False):
            seen = ~x.isnan()
            x = motion.filled(x, seen)
            parts, guide, evidence = motion.estimate_motion(x, seen)
            last, cells = x[:, -1:], pooled(x, 4)
            softer = softened(soft := softened(last), 2)
            known = [*blurred(cells[:, -1:], *_BLURS), pooled(seen[:, -1:].float(), 4)]
            changes = [
                cells[:, -1:] - warped(cells[:, -1 - age, None], age * guide)
                for age in (1, self.options["window"] - 1)
            ]
            inputs = [
                *(4 * plane - 1 for plane in known),
                *(8 * blurred(torch.cat(changes, 1), *_BLURS[:4])),
                16 * pooled((last - softer).square(), 4).sqrt(),
                (evidence + 10) / 4,
                (20 * parts.square().sum(2).sqrt()).log1p(),
            ]
        weights, features = self._reader(torch.cat(inputs, 1))
        velocity = [(part[:, :, None] * parts).sum(1) for part in weights.chunk(2, 1)]
        return (
            torch.cat([last, soft, softer], 1),
            torch.cat([*known, features], 1),
            torch.cat(velocity, 1),
        )

    def _frame(self, pixels: Tensor, still: Tensor, shift: Tensor, lead: Tensor) -> Tensor:
        size, cells = pixels.shape, warped(still, shift)
        moved, blurs = (
            warped(pixels, 4 * resized(shift, size)).split(1, 1),
            cells[:, :5].split(1, 1),
        )
        bands = [sharp - soft for sharp, soft in itertools.pairwise(blurs)]
        fine = [a - b for a, b in itertools.pairwise([*moved, resized(blurs[0], size)])]
        grid, last = motion.places(shift)
        start = grid - shift.detach()
        beyond = (start - start.clamp(min=0).minimum(last)).abs().sum(1, keepdim=True)
        inputs = [
            *(4 * blur - 1 for blur in blurs[::2]),
            *(8 * band for band in bands),
            *(4 * (still[:, :1] - blurs[0]), cells[:, 5:], 2 * beyond / (beyond + 2)),
        ]
        gains = self._corrector(torch.cat(inputs, 1), lead).float().contiguous()
        coarse = (gains[:, 4:8] * torch.cat(bands, 1)).sum(1, keepdim=True) + 0.1 * gains[:, 8:]
        detail = resized(gains[:, :4], size) * torch.cat([*fine, pixels[:, :1] - moved[0]], 1)
        return (moved[0] + resized(coarse, size))[:, 0] + detail.sum(1)

    def _block(self, network: str, first: int, x: Tensor) -> Tensor:
        """Flax numbers a block's outer convolution before its inner one."""
        inner = functional.silu(self.conv(f"{network}/Conv_{first + 1}", x))
        return x + self.conv(f"{network}/Conv_{first}", inner)

    def _reader(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        x = planes.contiguous(memory_format=torch.channels_last)
        near = self._block("reader", 1, self.conv("reader/Conv_0", x))
        far = self._block("reader", 5, self._block("reader", 3, functional.avg_pool2d(near, 4)))
        far = self._block("reader", 8, far + self.conv("reader/Conv_7", far.mean((2, 3), True)))
        x = self._block("reader", 10, near + resized(far, planes.shape)) / 2
        return self.conv("reader/Conv_12", x).float(), self.conv("reader/Conv_13", x).float()

    def _corrector(self, planes: Tensor, lead: Tensor) -> Tensor:
        clock = torch.stack([lead / (lead + half) for half in (1, 4, 12)], 1)[..., None, None]
        timing = functional.silu(self.conv("corrector/Conv_1", 2 * clock - 1))
        shift, early, late = self.conv("corrector/Conv_0", timing).chunk(3, 1)
        x = planes.contiguous(memory_format=torch.channels_last)
        x = (1 + early) * self.conv("corrector/Conv_2", x) + shift
        for first in (3, 5, 7):
            x = self._block("corrector", first, x)
        return self.conv("corrector/Conv_9", (1 + late) * x)


def _path(velocity: Tensor, horizon: int) -> list[Tensor]:
    shifts = [0 * velocity[:, :2].contiguous()]
    for step in range(horizon):
        now = velocity[:, :2] + 0.6**step * velocity[:, 2:]
        shifts.append(shifts[-1] + warped(now, shifts[-1]))
    return shifts[1:]
