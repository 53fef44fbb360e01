"""Measures bbjax on a GPU. Each part goes on where it stopped, and ends in FOLDER.tar.gz.

python -m launch.campaign measure FOLDER    # the README's command, agreement with the CPU, speed
python -m launch.campaign paper FOLDER      # the paper's four models by the paper's recipe
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax

import bbjax
from bbjax import api
from bbjax.api.configs import bundled_configs
from bbjax.files import replacing, to_json, write_text
from bbjax.nn.machine import cores, hardware, versions
from bbjax.runs.trained import BUNDLED_DIR
from launch import device_check

PAPERS = ("seq2seq", "convlstm", "multi_decoder", "lstm")
_ROOT = Path(__file__).parents[1]
_COMMAND_SECONDS, _SPEED_SECONDS = 120, 90


def measure(folder: Path, rehearse: bool) -> None:
    variant = ":smoke" * rehearse
    first = [f"--config=configs/seq2seq.py{variant}", f"--workdir={folder / 'seq2seq'}"]
    _run(
        "bbjax.main",
        *first,
        *["--noreport"] * rehearse,
        seconds=None if rehearse else _COMMAND_SECONDS,
    )
    check(folder, rehearse)
    options = [f"--output={folder / 'benchmark.json'}", "--rounds=3", f"--seconds={_SPEED_SECONDS}"]
    options += [] if importlib.util.find_spec("torch") and not rehearse else ["--no-twins"]
    options += ["--tasks=rollout_1", "--no-peak"] * rehearse
    models = ["seq2seq:smoke"] if rehearse else [*PAPERS, "steady", "flow", "simvp", "predrnn"]
    _run("benchmarks.speed", *options, "--models", *models)


def check(folder: Path, rehearse: bool) -> None:
    """Untrained models in float32, and the bundled weights at the device's own precision."""
    untrained = ["seq2seq", *(f"{name}:smoke" for name in bundled_configs())]
    shipped = [path.stem for path in sorted(BUNDLED_DIR.glob("*.npz"))]
    if rehearse:
        untrained, shipped = ["seq2seq:smoke"], ["steady"]
    size, videos = (12, 1) if rehearse else (60, 8)
    with ThreadPoolExecutor(cores()) as pool:  # Most of the time goes into compiling.
        jobs = {
            f"{n}, untrained": pool.submit(device_check.untrained_gap, n, size) for n in untrained
        }
        jobs |= {f"{n}, shipped": pool.submit(device_check.trained_gap, n, videos) for n in shipped}
    gaps = {name: job.result() for name, job in jobs.items()}
    found = {"hardware": hardware(), "versions": versions(), "rehearsal": rehearse, "rows": gaps}
    write_text(folder / "check.json", to_json(found) + "\n")
    device_check.require_agreement(gaps)


def paper(folder: Path, rehearse: bool) -> None:
    for name in PAPERS[: 1 if rehearse else None]:
        bbjax.train(name + ":smoke" * rehearse, folder / name, report=not rehearse)
        api.export(folder / name, folder / f"{name}.npz")


def _run(module: str, *arguments: str, seconds: float | None = None) -> None:
    with subprocess.Popen([sys.executable, "-m", module, *arguments], cwd=_ROOT) as process:
        try:
            if process.wait(seconds):
                raise SystemExit(f"error: {module} failed")
        except subprocess.TimeoutExpired:
            process.terminate()  # It saves, and the part `paper` resumes it.


def _archive(folder: Path) -> None:
    """Results, logs and exported weights, but no checkpoints."""
    with replacing(Path(f"{folder}.tar.gz")) as path, tarfile.open(path, "w:gz") as archive:
        archive.add(
            folder, folder.name, filter=lambda m: None if m.name.endswith("/checkpoints") else m
        )


def main(arguments: list[str] | None = None) -> None:
    parts = {"measure": measure, "paper": paper}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rehearse", action="store_true", help="with one tiny model, for a CPU")
    flags = parser.parse_args(arguments)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Processes share the GPU.
    if jax.default_backend() == "cpu" and not flags.rehearse:
        raise SystemExit("error: JAX sees no GPU; --rehearse tries the steps on a CPU")
    api.keep_compiled_programs()
    (folder := flags.folder.resolve()).mkdir(parents=True, exist_ok=True)
    try:
        parts[flags.part](folder, flags.rehearse)
    finally:
        _archive(folder)


if __name__ == "__main__":
    main()
