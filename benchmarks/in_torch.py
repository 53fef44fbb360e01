"""PyTorch's side of the benchmark."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.case import HORIZON, Case
from benchmarks.twins.base import Twin
from benchmarks.twins.flow import Flow
from benchmarks.twins.predrnn import PredRNN
from benchmarks.twins.recurrent import Recurrent
from benchmarks.twins.simvp import SimVP
from benchmarks.twins.steady import Steady

_TWINS = {"steady": Steady, "flow": Flow, "simvp": SimVP, "predrnn": PredRNN}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def _twin(case: Case, compiled: bool) -> Twin:
    return _TWINS.get(case.options["name"], Recurrent)(case.weights, case.options, compiled)


def _use(precision: str) -> None:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "highest"
    torch._dynamo.config.recompile_limit = 64  # A first frame's inputs differ from later ones'.


def outcome(case: Case) -> tuple[Any, float]:
    """The loss and gradients, or the forecast, in float32; and the operations for one video."""
    twin, videos = _twin(case, compiled=False), torch.tensor(case.videos)
    with FlopCounterMode(display=False) as counter:
        if case.training:
            loss = twin.loss(videos, case.settings.train.context, case.own_input)
            loss.backward()
            found: Any = loss.item(), twin.gradients()
        else:
            found = twin.predict(videos, HORIZON).detach().clip(0, 1).numpy()
    return found, counter.get_total_flops() / len(videos)


def task(case: Case, compiled: bool) -> Callable[[], Any]:
    _use(case.settings.precision)
    twin, train = _twin(case, compiled).to(DEVICE), case.settings.train
    halved = case.settings.precision == "bfloat16"
    clips, optimizers = torch.tensor(case.videos, device=DEVICE), twin.optimizers(train)
    weights = list(twin.parameters())
    averages = [weight.detach().clone() for weight in weights] if train.average else []

    def step() -> float:
        twin.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, halved):
            loss = twin.loss(clips, train.context, case.own_input)
        loss.backward()
        if train.clip_norm:
            torch.nn.utils.clip_grad_norm_(weights, train.clip_norm, foreach=True)
        for optimizer in optimizers:
            optimizer.step()
        if averages:
            torch.optim.swa_utils.get_ema_multi_avg_fn(train.average)(averages, weights, None)
        return loss.item()

    @torch.no_grad()
    def rollout() -> np.ndarray:
        with torch.autocast(DEVICE, torch.bfloat16, halved):
            future = twin.predict(torch.as_tensor(case.videos, device=DEVICE), HORIZON)
        return future.clip(0, 1).cpu().numpy()

    return step if case.training else rollout


def square_product(side: int, precision: str) -> Callable[[], Any]:
    _use(precision)
    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    matrix = torch.randn(side, side, device=DEVICE, dtype=dtype)
    return lambda: (matrix @ matrix)[0, 0].item()


def device_bytes() -> int | None:
    return torch.cuda.max_memory_allocated() if DEVICE == "cuda" else None
