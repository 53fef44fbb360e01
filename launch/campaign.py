"""Measures bbjax on a GPU. Each part goes on where it stopped, and ends in FOLDER.tar.gz.

python -m launch.campaign measure FOLDER    # the README's command, agreement with the CPU, speed
python -m launch.campaign paper FOLDER      # the paper's four models by the paper's recipe

`paper` passes any `--config.KEY=VALUE` on to its runs.
"""

import argparse
import contextlib
import importlib.util
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import jax

from bbjax import api
from bbjax.files import replacing
from bbjax.training.memory import device_limit

PAPERS = ("seq2seq", "convlstm", "multi_decoder", "lstm")
# The smallest come first, since they share the GPU's memory with the other jobs.
_ROWS = (
    *("seq2seq train tf32", "seq2seq rollout_64 tf32", "seq2seq rollout_1 tf32"),
    *("seq2seq train bfloat16", "convlstm train tf32"),
    *(f"{name} train tf32" for name in ("multi_decoder", "steady", "predrnn", "lstm")),
)
_ROW_BYTES = 12e9  # A row's three contenders hold about 10 GB, so all rows do not fit an H100.
_ROOT = Path(__file__).parents[1]
_COMMAND_SECONDS = 180


def measure(folder: Path, rehearse: bool) -> list[subprocess.Popen[bytes]]:
    """The jobs compile side by side, and the speed is timed once the rest has ended."""
    rows = ["seq2seq:smoke rollout_1 float32"] if rehearse else _ROWS
    options = [f"--output={folder / 'benchmark.json'}", "--rounds=3", "--no-peak", "--wait"]
    options += [] if importlib.util.find_spec("torch") and not rehearse else ["--no-twins"]
    options += [f"--at-once={max(1, int(device_limit(jax.devices()[0]) // _ROW_BYTES))}"]
    speed = _start("benchmarks.speed", *rows, *options)
    check = _start("launch.device_check", str(folder / "check.json"), *["--rehearse"] * rehearse)
    for job in (speed, check):  # Their compilers would leave the command a fifth of one core.
        os.setpriority(os.PRIO_PROCESS, job.pid, 19)
    with _train("seq2seq", folder, rehearse, []) as command:
        with contextlib.suppress(subprocess.TimeoutExpired):
            command.wait(None if rehearse else _COMMAND_SECONDS)
        if unfinished := command.poll() is None:
            command.terminate()  # It saves, and the part `paper` resumes it.
    check.wait()
    speed.communicate()
    return [check, speed, *[command] * (not unfinished)]


def paper(
    folder: Path, rehearse: bool, models: list[str], keys: list[str]
) -> list[subprocess.Popen[bytes]]:
    """Side by side, so that the GPU has work while a run compiles, validates or scores."""
    runs = {name: _train(name, folder, rehearse, keys) for name in models}
    for name, run in runs.items():
        if not run.wait():
            api.export(folder / name, folder / f"{name}.npz")
    return list(runs.values())


def _train(name: str, folder: Path, rehearse: bool, keys: list[str]) -> subprocess.Popen[bytes]:
    config = f"--config=configs/{name}.py" + ":smoke" * rehearse
    return _start(
        "bbjax.main", config, f"--workdir={folder / name}", *keys, *["--noreport"] * rehearse
    )


def _start(module: str, *arguments: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.Popen(command, cwd=_ROOT, stdin=subprocess.PIPE)


def _archive(folder: Path) -> None:
    """Results, logs and exported weights, but no checkpoints."""
    with replacing(Path(f"{folder}.tar.gz")) as path, tarfile.open(path, "w:gz") as archive:
        archive.add(
            folder, folder.name, filter=lambda m: None if m.name.endswith("/checkpoints") else m
        )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("measure", "paper"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=PAPERS, help="those that `paper` trains")
    parser.add_argument("--rehearse", action="store_true", help="with tiny models, for a CPU")
    flags, keys = parser.parse_known_args(arguments)
    if not all(flags.part == "paper" and key.startswith("--config.") for key in keys):
        parser.error(f"unrecognized arguments: {' '.join(keys)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Processes share the GPU.
    if jax.default_backend() == "cpu" and not flags.rehearse:
        raise SystemExit("error: JAX sees no GPU; --rehearse tries the steps on a CPU")
    (folder := flags.folder.resolve()).mkdir(parents=True, exist_ok=True)
    try:
        if flags.part == "measure":
            ended = measure(folder, flags.rehearse)
        else:
            ended = paper(folder, flags.rehearse, flags.models, keys)
    finally:
        _archive(folder)
    if failed := [" ".join(job.args[2:4]) for job in ended if job.returncode]:
        raise SystemExit(f"error: these failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
