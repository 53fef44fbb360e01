"""How long each `:quick` config trains before it reaches the paper's 20-step MSE on validation.

python -m benchmarks.time_to_target --output=results/time_to_target.json
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bbjax.config import load_settings
from bbjax.files import to_json, write_text
from bbjax.machine import hardware, versions
from bbjax.report.published import PUBLISHED
from bbjax.runs import Run

# Each config, the published model whose error it has to reach, and the steps between checks.
_RACES = {
    "lstm:quick": ("LSTM", 50),
    "convlstm:quick": ("ConvLSTM", 100),
    "multi_decoder:quick": ("multi-decoder", 100),
    "seq2seq:quick": ("seq2seq", 200),
    "steady:quick": ("seq2seq", 250),
}
_VIDEOS = 64


def race(config: str, target: float, every: int) -> dict[str, Any]:
    """The first check that is under the target, or the last one. Seconds count from the command."""
    cadence = {"checkpoint_every": every, "log_every": every, "validation_videos": _VIDEOS}
    flags = [f"--config.train.{key}={value}" for key, value in cadence.items()]
    steps, row = load_settings(config).train.steps, {"step": 0, "rollout_mse": float("inf")}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "bbjax.main", f"--config={config}", f"--workdir={folder}"]
        start = time.perf_counter()
        with subprocess.Popen([*command, *flags]) as process:
            while row["rollout_mse"] > target and row["step"] < steps:
                if process.poll() is not None:
                    raise SystemExit(f"{config} stopped early")
                time.sleep(0.2)
                row = (Run(folder).rows() or [row])[-1]
            process.kill()
    return {
        "target": target,
        "reached": row["rollout_mse"] <= target,
        "seconds": time.perf_counter() - start,
        **{key: row[key] for key in ("step", "rollout_mse")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="also write the JSON here")
    flags = parser.parse_args()
    races = {c: race(c, PUBLISHED[name][2], every) for c, (name, every) in _RACES.items()}
    text = to_json({"hardware": hardware(), "versions": versions(), "races": races})
    print(text)
    if flags.output:
        write_text(flags.output, text + "\n")


if __name__ == "__main__":
    main()
