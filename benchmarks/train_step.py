"""Times seq2seq's training step in bbjax and in PyTorch, in turns, once they are shown to agree.

python -m benchmarks.train_step --output=results/benchmark.json
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import torch

import bbjax
from bbjax.config import load_settings
from bbjax.files import to_json, write_text
from bbjax.machine import hardware, versions
from bbjax.models.registry import build_model
from bbjax.settings import Settings
from bbjax.training.regimes import lesson_for
from bbjax.training.step import fresh_variables, initial_state, make_step
from benchmarks.device_check import TOLERANCE, largest_difference
from benchmarks.torch_twin import Seq2Seq

Step = Callable[[], float]


def disagreement(model: bbjax.Model, settings: Settings, clips: np.ndarray) -> float:
    """The largest relative difference between the two losses, or between any two gradients."""
    params = fresh_variables(model, settings)["params"]
    lesson = lesson_for(settings.train, jax.numpy.int32(0), jax.random.key(0))
    loss = jax.value_and_grad(lambda p: model.apply({"params": p}, clips, lesson, method="loss"))
    with jax.default_matmul_precision("highest"):
        ours = jax.jit(loss)(params)
    twin = Seq2Seq(params, settings.train.context)
    twin_loss = twin(torch.tensor(clips))
    twin_loss.backward()
    return largest_difference(ours, (twin_loss.item(), twin.gradients()))


def bbjax_step(model: bbjax.Model, settings: Settings, clips: np.ndarray) -> Step:
    state = initial_state(settings, fresh_variables(model, settings))
    update, batch = make_step(model, settings), jax.device_put(clips)

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(update(state, batch))
        return float(loss)

    return step


def torch_step(model: bbjax.Model, settings: Settings, clips: np.ndarray) -> Step:
    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    torch.backends.cudnn.benchmark = True
    twin = Seq2Seq(fresh_variables(model, settings)["params"], settings.train.context).to(device)
    optimizer = torch.optim.Adam(twin.parameters(), settings.train.learning_rate)
    batch = torch.tensor(clips, device=device)

    def step() -> float:
        optimizer.zero_grad()
        loss = twin(batch)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def seconds(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="seq2seq", choices=("seq2seq", "seq2seq:smoke"))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--output", type=Path, help="also write the JSON here")
    flags = parser.parse_args()
    settings = load_settings(flags.config)
    train = settings.train
    clips = bbjax.simulate(train.batch_size, train.clip_frames, seed=0).frames
    model = build_model(settings.model, clips.shape[2:])
    gap = disagreement(model, settings, clips[:2])
    if not gap < TOLERANCE:
        raise SystemExit(f"the two models differ by {gap:.2g}, so their times would mean nothing")
    steps = {"bbjax": bbjax_step(model, settings, clips)}
    steps["pytorch"] = torch_step(model, settings, clips)
    first = {name: seconds(step) for name, step in steps.items()}
    rounds = [{name: seconds(step) for name, step in steps.items()} for _ in range(flags.rounds)]
    speeds = {name: [clips[:, :, 0, 0, 0].size / r[name] for r in rounds] for name in steps}
    median = {name: statistics.median(values) for name, values in speeds.items()}
    results = {
        "config": settings.name,
        "batch_size": train.batch_size,
        "hardware": hardware(),
        "versions": versions() | {"torch": torch.__version__},
        "largest_relative_difference": gap,
        "first_step_seconds": first,
        "frames_per_second": {
            name: {"median": median[name], "min": min(values), "max": max(values)}
            for name, values in speeds.items()
        },
        "bbjax_over_pytorch": median["bbjax"] / median["pytorch"],
    }
    print(to_json(results))
    if flags.output:
        write_text(flags.output, to_json(results) + "\n")


if __name__ == "__main__":
    main()
