"""The parts of `gpu_campaign.sh`. They need JAX, Flax, Optax, Orbax and the script's wheels."""

import argparse
import contextlib
import dataclasses
import logging
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax

import bbjax
from bbjax import api
from bbjax.api.configs import bundled_configs, load_settings
from bbjax.files import read_json, to_json, write_text
from bbjax.nn.machine import hardware, versions
from bbjax.runs.trained import BUNDLED_DIR
from launch import device_check

_MODELS = ("steady", "seq2seq", "convlstm", "multi_decoder")
_TIMED = (*_MODELS, "simvp", "predrnn", "flow")
_BY_CUDNN = "train.spectral=False"
_ALTERNATIVES = (
    *("train.graphs=True", "train.unroll=True", "precision=bfloat16"),
    *(f"{_BY_CUDNN} train.pad_channels={multiple}" for multiple in (1, 8)),
    *(
        f"{_BY_CUDNN} train.pad_channels=8 train.{key}"
        for key in ("fold_pixels=2", "fold_pixels=4")
    ),
    f"{_BY_CUDNN} train.pad_channels=8 train.unroll=True train.graphs=True",
    *("precision=highest", "train.remat=True"),
)
_TINY = {"data.size": 12, "train.context": 3, "train.horizon": 2, "eval.context": 3}
_TINY |= {"eval.horizon": 2, "eval.window_stride": 40, "eval.long_videos": 0}
_SCORING_SECONDS = 35  # For each model, with its export and its check. Most of it is the host's.


class _EnoughError(Exception):
    """Stops a run from its callback."""


@dataclasses.dataclass(frozen=True)
class Campaign:
    """One part's folder, the configs that it was given, and when its time is up."""

    folder: Path
    configs: list[str]
    deadline: float
    rehearse: bool

    def check(self) -> None:
        """Untrained models in float32, then the bundled weights at the device's own precision."""
        everything = ["seq2seq", *(f"{name}:smoke" for name in bundled_configs())]
        shipped = [path.stem for path in sorted(BUNDLED_DIR.glob("*.npz"))]
        gaps = {}
        for name in ["steady"] if self.rehearse else shipped:
            gaps[f"{name}, shipped"] = device_check.trained_gap(name, 1 if self.rehearse else 8)
            self._keep("check", gaps)
        for config in self.configs or (["seq2seq:smoke"] if self.rehearse else everything):
            if self._has_time_for(config, 30):
                gap = device_check.untrained_gap(config, 12 if self.rehearse else 60)
                gaps[f"{config}, untrained"] = gap
                self._keep("check", gaps)
        device_check.require_agreement(gaps)

    def benchmark(self) -> None:
        """Beside PyTorch if the host has it. A second call goes on with the rows that are left."""
        options = [f"--output={self.folder / 'benchmark.json'}", "--no-compile", "--rounds=3"]
        options += [] if _torch_has_a_gpu() else ["--no-twins"]
        options += [f"--seconds={self.deadline - time.monotonic() - 40:.0f}"]
        if self.rehearse:
            options += ["--tasks=rollout_1", "--rounds=1", "--precisions=float32", "--no-peak"]
        models = self.configs or (["seq2seq:smoke"] if self.rehearse else _TIMED)
        command = [sys.executable, "-m", "benchmarks.speed", *options, "--models", *models]
        subprocess.run(command, check=True)

    def alternatives(self) -> None:
        """Settings that only the device can decide, in the real loop. A second call goes on."""
        path = self.folder / "alternatives.json"
        done = read_json(path)["rows"] if path.exists() else {}
        for config in self._chosen(("seq2seq", "steady")[: 1 if self.rehearse else 2]):
            for setting in _ALTERNATIVES[: 1 if self.rehearse else None]:
                if (name := f"{config} {setting}") not in done and self._has_time_for(name, 45):
                    changes = dict(change.split("=") for change in setting.split())
                    try:
                        row: Any = {"seconds_per_step": self._seconds_per_step(config, changes)}
                    except jax.errors.JaxRuntimeError as error:  # A graph may refuse a convolution.
                        row = {"failed": str(error)[:300]}
                    self._keep("alternatives", {name: row})

    def train(self) -> None:
        """Trains, scores, exports and checks each model, for as many steps as its share allows."""
        configs, gaps = self._chosen(_MODELS), {}
        for number, config in enumerate(configs):
            if not self._has_time_for(config, 2 * _SCORING_SECONDS):
                break
            name, began = Path(config).name.replace(":", "-"), time.monotonic()
            end = began + (self.deadline - began) / (len(configs) - number) - _SCORING_SECONDS
            with tempfile.TemporaryDirectory() as workdir:
                keys = self._keys(config) | self._fitted(config, end)
                with contextlib.suppress(_EnoughError):
                    stop = _stopping_at(end + _SCORING_SECONDS / 3)
                    bbjax.train(config, workdir, overrides=keys, callback=stop, report=False)
                weights = self.folder / f"{name}.npz"
                api.export(workdir, weights)
                shutil.copy(Path(workdir, "metrics.jsonl"), self.folder / f"{name}.jsonl")
                scores = Path(workdir, "results.json")
                found = read_json(scores) if scores.exists() else bbjax.evaluate(weights)
                write_text(self.folder / f"{name}.json", to_json(found))
            gaps[f"{name}, just trained"] = device_check.trained_gap(weights, videos=2)
            self._keep("check", gaps)
        device_check.require_agreement(gaps)

    def _chosen(self, usual: tuple[str, ...]) -> list[str]:
        return self.configs or [f"{name}:smoke" if self.rehearse else name for name in usual]

    def _keys(self, config: str) -> dict[str, Any]:
        """Scoring is short. The exported weights can be scored in full anywhere."""
        brief = {"eval.videos": 96, "eval.window_stride": 7, "eval.long_videos": 0}
        source = load_settings(config).data.origin
        return {"data.source": source} | (
            _TINY if self.rehearse and source == "simulate" else brief
        )

    def _fitted(self, config: str, end: float) -> dict[str, int]:
        """The config's steps or, if they would outlast `end`, fewer, with shorter levels."""
        train, began = load_settings(config).train, time.monotonic()
        if train.stages:  # Fewer steps would only drop its last stages.
            return {}
        # The trial starts up as the run will, so that its time can be allowed for.
        videos = {"data.train_videos": load_settings(config).data.train_videos}
        pace, now = self._seconds_per_step(config, videos), time.monotonic()
        steps = max(10, min(train.steps, int(0.9 * (end - now - (now - began)) / pace)))
        level = max(1, train.level_steps * steps // train.steps)
        return {
            "train.steps": steps,
            "train.level_steps": level,
            "train.checkpoint_every": -(-steps // 2),
        }

    def _seconds_per_step(self, config: str, changes: dict[str, Any]) -> float:
        rows: list[dict[str, Any]] = []

        def note(row: dict[str, Any]) -> None:
            rows.append(row)
            if len(rows) == 4:
                raise _EnoughError

        keys = self._keys(config) | {"data.train_videos": 256, "train.steps": 10**5} | changes
        keys |= {"train.log_every": 2 if self.rehearse else 25, "train.checkpoint_every": 10**6}
        with tempfile.TemporaryDirectory() as workdir, contextlib.suppress(_EnoughError):
            bbjax.train(config, workdir, overrides=keys, callback=note, report=False)
        train = load_settings(config, keys).train
        speed = statistics.median(row["frames_per_second"] for row in rows[1:])
        return train.batch_size * train.clip_frames / speed

    def _has_time_for(self, what: str, seconds: float) -> bool:
        if time.monotonic() + seconds > self.deadline:
            print(f"Out of time before {what}: name it in another call.")
            return False
        return True

    def _keep(self, part: str, rows: dict[str, Any]) -> None:
        """Saves each row as it comes."""
        path = self.folder / f"{part}.json"
        earlier = read_json(path)["rows"] if path.exists() else {}
        found = {"hardware": hardware(), "versions": versions(), "rows": earlier | rows}
        if jax.default_backend() == "cpu":
            found["note"] = "A rehearsal: a CPU that agrees with itself shows nothing."
        write_text(path, to_json(found) + "\n")
        print(to_json(list(rows.items())[-1], indent=None))


def _torch_has_a_gpu() -> bool:
    code = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    return subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def _stopping_at(end: float) -> Any:
    """A callback that ends a late run, once it has a checkpoint to score."""
    saved = False

    def stop(row: dict[str, Any]) -> None:
        nonlocal saved
        saved = saved or "rollout_mse" in row
        if saved and time.monotonic() > end:
            raise _EnoughError

    return stop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("check", "benchmark", "alternatives", "train"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("configs", nargs="*")
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--rehearse", action="store_true")
    flags = parser.parse_args()
    deadline = time.monotonic() + flags.seconds
    logging.getLogger("bbjax").addHandler(logging.StreamHandler())
    logging.getLogger("bbjax").setLevel(logging.INFO)
    if flags.part != "benchmark":  # Its own processes need the device's memory.
        if jax.default_backend() == "cpu" and not flags.rehearse:
            raise SystemExit("error: JAX sees no GPU; REHEARSE=1 tries the steps on a CPU")
        api.keep_compiled_programs()
    getattr(Campaign(flags.folder, flags.configs, deadline, flags.rehearse), flags.part)()


if __name__ == "__main__":
    main()
