"""When each run first reached the paper's 20-step MSE, on its validation videos.

python -m tools.time_to_target runs/paper-cpu/seq2seq runs/steady-quick
"""

import argparse
from pathlib import Path
from typing import Any

from bbjax.datasets.balls.published import PUBLISHED
from bbjax.files import read_json, to_json, write_text
from bbjax.runs.folder import Run

_TARGETS = {name.lower().replace("-", "_"): row[2] for name, row in PUBLISHED.items()}


def race(run: Run) -> dict[str, Any]:
    """The first check that is under the target or, failing that, the best one."""
    name = run.recipe().settings.name
    # A model that the paper lacks has to reach the paper's best.
    target = _TARGETS.get(name.partition(":")[0], min(_TARGETS.values()))
    checks = [row for row in run.rows() if row.get("rollout_mse") is not None]
    if not checks:
        raise SystemExit(f"error: {run.folder} has not been validated yet")
    under = [row for row in checks if row["rollout_mse"] <= target]
    row = under[0] if under else min(checks, key=lambda row: row["rollout_mse"])
    found = {key: row[key] for key in ("step", "wall_seconds", "rollout_mse", "hardware")}
    return {"config": name, "target": target, "reached": bool(under), **found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="run folders, finished or not")
    parser.add_argument("--output", type=Path, help="also add the runs to this JSON file")
    flags = parser.parse_args()
    races = {folder.name: race(Run(folder)) for folder in flags.runs}
    print(to_json(races))
    if flags.output:
        earlier = read_json(flags.output) if flags.output.exists() else {}
        write_text(flags.output, to_json(earlier | races) + "\n")


if __name__ == "__main__":
    main()
