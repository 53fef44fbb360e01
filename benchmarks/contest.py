"""One row of the benchmark: the check that the frameworks agree, and their times."""

import dataclasses
from typing import Any

import jax

from bbjax.api.configs import load_settings
from benchmarks import in_jax
from benchmarks.case import TOLERANCE, largest_difference
from benchmarks.timing import in_turns

_SIDES = ("benchmarks.in_jax", "benchmarks.in_torch")
_PRECISIONS = {"float32": "highest", "tf32": "default", "bfloat16": "bfloat16"}


def precisions() -> list[str]:
    """Those of this device."""
    on_cpu = jax.default_backend() == "cpu"
    return [name for name in _PRECISIONS if name != "tf32" or not on_cpu]


def agreement(config: str, training: bool) -> tuple[float, float]:
    """The largest relative difference between the frameworks, and the operations for a video."""
    from benchmarks import in_torch

    if jax.default_backend() != "cpu" and in_torch.DEVICE == "cpu":
        raise SystemExit("JAX has a GPU but PyTorch has none; install a CUDA build of torch")
    chance = load_settings(config).model.keys() & {"noise", "drop"}
    settings = load_settings(config, {f"model.{key}": "0" for key in chance})
    case = in_jax.make_case(settings, training, 2)
    theirs, operations = in_torch.outcome(case)
    gap = largest_difference(in_jax.outcome(case), theirs)
    if not gap < TOLERANCE:
        raise SystemExit(f"{config} and its twin differ by {gap:.2g}: times would mean nothing")
    return gap, operations


def peak(precision: str, twins: bool) -> float:
    """Operations a second in a large square product: the best round of either framework."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    arguments = (side, _PRECISIONS[precision])
    sides = {name: (name, "square_product", arguments) for name in _SIDES[: 1 + twins]}
    return 2 * side**3 / min(found["seconds"]["min"] for found in in_turns(sides, 7).values())


def measure(
    config: str, task: str, precision: str, rounds: int, twins: list[str]
) -> dict[str, Any]:
    """`twins` are any of `eager`, `compiled` and `graphed`."""
    settings = dataclasses.replace(load_settings(config), precision=_PRECISIONS[precision])
    count = settings.train.batch_size if task == "train" else int(task.partition("_")[2])
    case = in_jax.make_case(settings, task == "train", count)
    contenders: dict[str, Any] = {"bbjax": (_SIDES[0], "task", (case,))}
    contenders |= {twin: (_SIDES[1], "task", (case, twin)) for twin in twins}
    together = jax.default_backend() != "cpu"  # Only there do they leave each other the cores.
    times = in_turns(contenders, rounds, together, optional=["graphed"])
    return {"videos": count, "frames": case.frames, "times": times}
