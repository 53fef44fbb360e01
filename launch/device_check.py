"""Checks that the default device gives every model the loss, gradients and forecast of the CPU.

python -m benchmarks.device_check --output=results/device_check.json
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import numpy as np

import bbjax
from bbjax.config.reading import bundled_configs, load_settings
from bbjax.files import to_json, write_text
from bbjax.machine import hardware, versions
from bbjax.models import build_model
from bbjax.runs.predictor import Predictor
from bbjax.training.regimes import lesson_for
from bbjax.training.step import fresh_variables

TOLERANCE = 1e-3
_CONFIGS = ["seq2seq", *(f"{name}:smoke" for name in bundled_configs())]


def outcome(config: str, device: Any) -> Any:
    """An untrained model's loss, gradients and forecast, computed on `device`."""
    settings = load_settings(config)
    train = settings.train
    clips = bbjax.simulate(2, train.clip_frames, seed=0).frames
    model = build_model(settings.model, clips.shape[2:])
    with jax.default_device(device), jax.default_matmul_precision("highest"):
        variables = jax.jit(lambda: fresh_variables(model, settings))()
        lesson = lesson_for(train, jax.numpy.int32(0), jax.random.key(0))
        loss = jax.value_and_grad(lambda v: model.apply(v, clips, lesson, method="loss"))
        future = Predictor(model, variables, "highest").predict(clips[:, : train.context], 5)
        return jax.device_get(jax.jit(loss)(variables)), future


def largest_difference(found: Any, expected: Any) -> float:
    """Between any two matching arrays, relative to the expected one's largest value."""
    gaps = jax.tree.map(
        lambda a, b: np.abs(a - b).max() / (np.abs(b).max() + 1e-12), found, expected
    )
    return float(np.max(jax.tree.leaves(gaps)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=_CONFIGS)
    parser.add_argument("--output", type=Path, help="also write the JSON here")
    flags = parser.parse_args()
    devices = jax.devices()[0], jax.devices("cpu")[0]
    gaps = {c: largest_difference(*(outcome(c, d) for d in devices)) for c in flags.configs}
    results = {"hardware": hardware(), "versions": versions(), "largest_relative_difference": gaps}
    if devices[0] == devices[1]:
        results["note"] = "A rehearsal: the CPU was compared with itself, which shows nothing."
    print(to_json(results))
    if flags.output:
        write_text(flags.output, to_json(results) + "\n")
    if wrong := [config for config, gap in gaps.items() if not gap < TOLERANCE]:
        raise SystemExit(f"{hardware()} disagrees with the CPU on {', '.join(wrong)}")


if __name__ == "__main__":
    main()
