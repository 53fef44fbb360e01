"""How long the commands keep a user waiting, each in a new process.

python -m benchmarks.waiting --output=results/waiting.json
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bbjax.files import to_json, write_text
from bbjax.nn.machine import hardware, versions
from benchmarks.timing import spread

_BBJAX = (sys.executable, "-m", "bbjax.main")
_IMPORT = (sys.executable, "-c", "import jax, flax.linen")
_VIDEO = "import bbjax, numpy; numpy.save('in.npy', bbjax.simulate(1, 10, seed=0).frames)"
_PREDICT = (*_BBJAX, "predict", "--model=steady", "--input=in.npy", "--output=out.npy")
_PARTS = ("predict", "train", "eval")


def seconds(command: tuple[str, ...], home: Path, until: Path | None = None) -> float:
    """Until it ends, or has written to that file. What bbjax has cached is in `home`."""
    began, environment = time.monotonic(), os.environ | {"XDG_CACHE_HOME": str(home)}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=home, env=environment, **quiet) as process:
        while process.poll() is None:
            if until and until.exists() and until.stat().st_size:
                process.kill()
                return time.monotonic() - began
            time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed")
    return time.monotonic() - began


def predict(home: Path) -> dict[str, float]:
    seconds((sys.executable, "-c", _VIDEO), home)
    seconds(_PREDICT, home)
    turns = [(seconds(_IMPORT, home), seconds(_PREDICT, home)) for _ in range(5)]
    imported, predicted = (spread(times)["median"] for times in zip(*turns, strict=True))
    return {"import JAX and Flax": imported, "predict with `steady`, again": predicted}


def train(home: Path) -> dict[str, float]:
    seconds((*_BBJAX, "generate"), home)
    found = {}
    for config in ("steady:quick", "seq2seq:quick"):
        for when in ("first", "again"):
            run = home / f"{config.replace(':', '-')}-{when}"
            flags = f"--config={config}", f"--workdir={run}", "--config.train.log_every=1"
            first_row = run / "metrics.jsonl"
            found[f"one step of `{config}`, {when}"] = seconds(
                (*_BBJAX, "train", *flags), home, first_row
            )
    return found


def evaluate(home: Path) -> dict[str, float]:
    command = (*_BBJAX, "eval", "--model=steady", "--full", "--noreport")
    seconds((*_BBJAX, "generate"), home)
    return {
        f"score `steady` in full, {when}": seconds((*command, f"--workdir={when}"), home)
        for when in ("first", "again")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=_PARTS, choices=_PARTS)
    parser.add_argument("--output", type=Path)
    flags, rows = parser.parse_args(), {}
    for name, part in zip(_PARTS, (predict, train, evaluate), strict=True):
        if name in flags.parts:
            with tempfile.TemporaryDirectory() as home:
                rows |= (found := part(Path(home)))
            print(*(f"{value:6.1f} s  {row}" for row, value in found.items()), sep="\n", flush=True)
    if flags.output:
        results = {"hardware": hardware(), "versions": versions(), "seconds": rows}
        write_text(flags.output, to_json(results) + "\n")


if __name__ == "__main__":
    main()
