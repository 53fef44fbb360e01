"""Copies a results file with only the curves by step that the docs draw: the others are most of it.

python -m tools.summary runs/a/results.json results/a.json
"""

import argparse
from pathlib import Path
from typing import Any

from bbjax.files import read_json, to_json, write_text

_DRAWN = ("mse", "mse_per_pixel", "ssim", "centroid_distance", "position_error")


def without_curves(value: Any, path: tuple[str, ...] = ()) -> Any:
    if not isinstance(value, dict) or (path[-2:-1] == ("rollout",) and path[-1] in _DRAWN):
        return value
    kept = (key for key in value if not key.startswith("by_step"))
    return {key: without_curves(value[key], (*path, key)) for key in kept}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    flags = parser.parse_args()
    results = without_curves(read_json(flags.source))
    lines = (f" {to_json(key)}: {to_json(value, indent=None)}" for key, value in results.items())
    write_text(flags.target, "{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
