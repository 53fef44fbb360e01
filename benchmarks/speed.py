"""Times bbjax and its PyTorch twins in turns, once they are shown to agree.

python -m benchmarks.speed --output=results/benchmark.json
"""

import argparse
import importlib.metadata
import math
import os
import time
from pathlib import Path
from typing import Any

from bbjax.files import read_json, to_json, write_text
from bbjax.report.cells import Table, as_text

# At their published sizes, SimVP and PredRNN would take a CPU hours.
MODELS = ("steady", "flow", "simvp:quick", "predrnn:quick")
MODELS += ("convlstm", "seq2seq", "multi_decoder", "lstm")
TASKS = ("train", "rollout_1", "rollout_64")


def table(results: dict[str, Any]) -> Table:
    rows = []
    for name, row in results["rows"].items():
        ours, *twins = row["times"].values()
        best = min(twins, key=lambda twin: twin["seconds"]["median"], default=None)
        speeds = [
            "{:,.0f} ({:,.0f}-{:,.0f})".format(
                *(row["frames"] / found["seconds"][key] for key in ("median", "max", "min"))
            )
            for found in row["times"].values()
        ]
        pairs = [
            " / ".join(format(found[key], style) for found in (ours, best) if found)
            for key, style in (("compile_seconds", ".0f"), ("peak_gigabytes", ".1f"))
        ]
        seconds, peak = ours["seconds"]["median"], results["peaks"].get(name.split()[2])
        ratio = f"{best['seconds']['median'] / seconds:.2f}" if best else "-"
        share = f"{row['operations'] / seconds / peak:.0%}" if row["operations"] and peak else "-"
        rows.append([*name.split(), *(*speeds, *"---")[:4], ratio, *pairs, share])
    header = ["model", "task", "precision", "bbjax", "eager", "compiled", "graphed", "ratio"]
    note = "Frames a second: median (range). Pairs are bbjax / the fastest PyTorch."
    return Table("Speed", [*header, "compile, s", "memory, GB", "of peak"], rows, note)


def _flags(precisions: list[str]) -> argparse.Namespace:
    # A CPU with no bfloat16 instructions takes hours over PyTorch's rows in that precision.
    usual = precisions if "tf32" in precisions else ["float32"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", default=MODELS, help="configs")
    parser.add_argument("--tasks", nargs="+", default=TASKS, choices=TASKS)
    parser.add_argument("--precisions", nargs="+", default=usual, choices=precisions)
    parser.add_argument("--rounds", type=int, default=11, help="at most")
    for part in ("twins", "compile", "peak"):
        parser.add_argument(f"--{part}", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no row after these")
    parser.add_argument("--output", type=Path, help="a JSON file; the rows that it has are kept")
    return parser.parse_args()


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.
    # Each contender's process imports this module again, and must not load the other framework.
    from bbjax.nn.machine import hardware, versions
    from benchmarks.contest import agreement, measure, peak, precisions

    flags, began = _flags(precisions()), time.monotonic()
    compiled = ["compiled", "graphed"] if "tf32" in precisions() else ["compiled"]
    twins = ["eager", *compiled * flags.compile] * flags.twins
    libraries = versions() | ({"torch": importlib.metadata.version("torch")} if twins else {})
    results = {"hardware": hardware(), "versions": libraries, "peaks": {}, "rows": {}}
    if flags.output and flags.output.exists():
        results = read_json(flags.output)
        if flags.models and (results["hardware"], results["versions"]) != (hardware(), libraries):
            raise SystemExit(f"{flags.output} is from another machine; choose another --output")
    for config, task in ((config, task) for config in flags.models for task in flags.tasks):
        missing = [p for p in flags.precisions if f"{config} {task} {p}" not in results["rows"]]
        gap, operations = agreement(config, task == "train") if missing and twins else (None, 0)
        for precision in missing:
            if time.monotonic() - began > flags.seconds:
                print(as_text(table(results)), "Out of time: the same command goes on.", sep="\n")
                return
            if flags.peak and precision not in results["peaks"]:
                results["peaks"][precision] = peak(precision, flags.twins)
            row = measure(config, task, precision, flags.rounds, twins)
            row |= {"difference": gap, "operations": operations * row["videos"]}
            results["rows"][f"{config} {task} {precision}"] = row
            print(*table(results).rows[-1], sep="  ", flush=True)
            if flags.output:
                write_text(flags.output, to_json(results) + "\n")
    print(as_text(table(results)))


if __name__ == "__main__":
    main()
