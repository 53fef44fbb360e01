"""Copies a results file without its curves by step, which are most of its size.

python -m tools.summary runs/a/results.json results/a.json
"""

import argparse
from pathlib import Path
from typing import Any

from bbjax.files import read_json, to_json, write_text


def without_curves(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {k: without_curves(v) for k, v in value.items() if not k.startswith("by_step")}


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
