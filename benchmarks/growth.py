"""Time and memory at the usual size, and at ten times the videos, frames, horizon or pixels.

python -m benchmarks.growth --output=results/growth.json
"""

import argparse
import contextlib
import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import bbjax
from bbjax.api.configs import load_settings
from bbjax.datasets.trajectories import to_bytes
from bbjax.files import read_json, to_json, write_text
from bbjax.main import main as bbjax_main
from bbjax.nn.machine import hardware, versions
from bbjax.runs.predictor import Predictor
from benchmarks import in_jax
from benchmarks.timing import in_turns

device_bytes = in_jax.device_bytes


def training(config: str, frames: int, size: int) -> Callable[[], Any]:
    horizon = 1 if config == "steady" else frames // 2
    train = {"context": frames - horizon, "horizon": horizon}
    train |= {} if config == "steady" else {"batch_size": 2}
    overrides = {f"train.{key}": str(value) for key, value in train.items()}
    data = {"data.size": str(size), "data.frames": str(max(frames, 30)), "data.train_videos": "1"}
    settings = load_settings(config, overrides | data)
    return in_jax.task(in_jax.make_case(settings, True, settings.train.batch_size))


def predicting(config: str, horizon: int) -> Callable[[], Any]:
    case = in_jax.make_case(load_settings(config), False, 1)
    predictor = Predictor(*in_jax.model_of(case))
    return lambda: sum(frames.size for _, _, frames in predictor.stream(case.videos, horizon))


def scoring(folder: str, videos: int, size: int) -> Callable[[], Any]:
    """`bbjax score` on 20 frames of each video, against the frames that come one later."""
    sample = to_bytes(bbjax.simulate(12, 21, size=size).frames)
    flags = []
    for flag, frames in (("input", sample[:, :-1]), ("truth", sample[:, 1:])):
        path = Path(folder, f"{flag}-{videos}-{size}.npy")
        stored = np.lib.format.open_memmap(path, "w+", np.uint8, (videos, *frames.shape[1:]))
        stored.reshape(-1, *frames.shape)[:] = frames
        del stored
        flags.append(f"--{flag}={path}")

    def score() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            if bbjax_main(["score", *flags]):
                raise RuntimeError("bbjax score failed")

    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="measure the rows whose names start with this")
    parser.add_argument("--output", type=Path, help="a JSON file; its other rows are kept")
    flags = parser.parse_args()
    rows = read_json(flags.output)["rows"] if flags.output and flags.output.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        pairs = {
            "score, videos": ("scoring", (folder, 1200, 60), (folder, 12_000, 60)),
            "score, pixels": ("scoring", (folder, 120, 60), (folder, 120, 190)),
            "seq2seq step, frames": ("training", ("seq2seq", 16, 60), ("seq2seq", 160, 60)),
            "seq2seq step, pixels": ("training", ("seq2seq", 16, 60), ("seq2seq", 16, 190)),
            "steady step, pixels": ("training", ("steady", 4, 60), ("steady", 4, 190)),
            "seq2seq rollout, horizon": ("predicting", ("seq2seq", 200), ("seq2seq", 2000)),
            "steady rollout, horizon": ("predicting", ("steady", 200), ("steady", 2000)),
        }
        for name, (function, *sizes) in pairs.items():
            if not name.startswith(flags.only):
                continue
            both = zip(("usual", "tenfold"), sizes, strict=True)
            contenders = {key: ("benchmarks.growth", function, size) for key, size in both}
            rows[name] = in_turns(contenders, 0 if function == "scoring" else 3)
            print(name, to_json(rows[name], indent=None), flush=True)
    if flags.output:
        results = {"hardware": hardware(), "versions": versions(), "rows": rows}
        write_text(flags.output, to_json(results) + "\n")


if __name__ == "__main__":
    main()
