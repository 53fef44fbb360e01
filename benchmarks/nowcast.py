"""Times twelve steps of 256 x 256 simulated rain: `nowcast` beside pysteps' extrapolation.

pip install '.[radar]'
python -m benchmarks.nowcast --output=results/nowcast_speed.json
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np

import bbjax
from bbjax.datasets.rain.simulation import Rain
from bbjax.files import to_json, write_text
from bbjax.nn.machine import hardware
from benchmarks.timing import in_turns
from examples.radar_table import by_model, by_pysteps

_STEPS, _SIDE, _ROUNDS = 12, 256, 9


def forecast(method: str) -> Callable[[], np.ndarray]:
    """From rain rates in NumPy to rain rates in NumPy, the estimate of the motion included."""
    past = Rain().rates(np.random.default_rng(0), 4, _SIDE)[..., 0]
    if method != "nowcast":
        return lambda: by_pysteps(method, past, _STEPS)
    model = bbjax.load(method)
    return lambda: by_model(model, past, _STEPS)


def device_bytes() -> int:
    return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("nowcast_speed.json"))
    output, methods = parser.parse_args().output, ("nowcast", "extrapolation", "sprog")
    times = in_turns({m: ("benchmarks.nowcast", "forecast", (m,)) for m in methods}, _ROUNDS)
    write_text(output, to_json({"hardware": hardware(), "seed": 0, "times": times}) + "\n")
    for method, found in times.items():
        print(f"{method}: {found['seconds']['median']:.3f} s")


if __name__ == "__main__":
    main()
