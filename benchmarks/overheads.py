"""Times what surrounds a training step: the loop, checkpoints, and starting the command.

python -m benchmarks.overheads --output=results/overheads.json
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bbjax.api.configs import load_settings
from bbjax.api.quiet import quiet_libraries
from bbjax.datasets import open as worlds
from bbjax.files import to_json, write_text
from bbjax.nn.machine import hardware, versions
from bbjax.runs.folder import Run
from bbjax.training.loop import checked_model, train
from benchmarks import in_jax
from benchmarks.timing import spread

_ROUND_SECONDS = 2


class _TakingTurns(Run):
    """A run that gives the bare step a turn at every log, so that both meet the same machine."""

    def __init__(self, folder: str, bare: Callable[[], float]) -> None:
        super().__init__(folder)
        self._bare, self._mark = bare, time.perf_counter()
        self.rounds: list[tuple[float, float]] = []

    def log(self, row: dict[str, Any]) -> None:
        super().log(row)
        self.rounds.append((time.perf_counter() - self._mark, self._bare()))
        self._mark = time.perf_counter()


@quiet_libraries()
def loop_share(config: str, overrides: dict[str, str], rounds: int) -> dict[str, Any]:
    """The real loop's speed over the bare step's, without and with the config's checkpoints."""
    settings = load_settings(config, overrides)
    source = worlds.open_source(settings)
    step = in_jax.task(in_jax.make_case(settings, True, settings.train.batch_size))

    def bare(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            step()
        return time.perf_counter() - start

    bare(1)
    every = max(1, round(_ROUND_SECONDS / bare(1)))

    def turns(count: int, checkpoint_every: int) -> list[tuple[float, float]]:
        cadence = {"steps": count * every, "log_every": every, "checkpoint_every": checkpoint_every}
        changed = load_settings(
            config, overrides | {f"train.{k}": str(v) for k, v in cadence.items()}
        )
        with tempfile.TemporaryDirectory() as folder:
            run = _TakingTurns(folder, lambda: bare(every))
            train(checked_model(changed, source), changed, source, run)
        return run.rounds[1:]  # The first one compiles.

    plain = turns(rounds + 2, 10**9)[:-1]
    pause = statistics.median(loop - alone for loop, alone in turns(3, every))
    shares = spread([alone / loop for loop, alone in plain])
    between = settings.train.checkpoint_every * statistics.median(a for _, a in plain) / every
    return {
        "steps_between_logs": every,
        "seconds_per_step": statistics.median(loop for loop, _ in plain) / every,
        "share": shares,
        "checkpoint_seconds": pause,
        "share_with_checkpoints": between / (between / shares["median"] + pause),
    }


def start_up(config: str, overrides: dict[str, str]) -> dict[str, float]:
    """Seconds from the command until its first step is logged, and from then until its second."""
    flags = [f"--config.{k}={v}" for k, v in (overrides | {"train.log_every": "1"}).items()]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "bbjax.main", f"--config={config}", f"--workdir={folder}"]
        marks = [time.perf_counter()]
        with subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, text=True) as process:
            for line in process.stderr:
                marks += [time.perf_counter()] * line.startswith("Step ")
                if len(marks) == 3:
                    break
            process.kill()
    if len(marks) < 3:
        raise SystemExit(f"{config} did not train: {line}")
    return {"first_step_done": marks[1] - marks[0], "one_step": marks[2] - marks[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=("seq2seq", "steady"), help="configs")
    parser.add_argument("--set", nargs="*", default=(), metavar="KEY=VALUE", help="overrides")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--output", type=Path, help="also write the JSON here")
    flags = parser.parse_args()
    overrides = dict(setting.split("=", 1) for setting in flags.set)
    # First, while this process holds no device. The first start of each warms the caches.
    starts = {c: [start_up(c, overrides) for _ in range(2)][1] for c in flags.models}
    loops = {config: loop_share(config, overrides, flags.rounds) for config in flags.models}
    results = {"hardware": hardware(), "versions": versions(), "overrides": overrides}
    text = to_json(results | {"start_up_seconds": starts, "loop": loops})
    print(text)
    if flags.output:
        write_text(flags.output, text + "\n")


if __name__ == "__main__":
    main()
