"""Copies what the results page needs from a study's finished runs into `results/`.

python -m tools.keep_study claims runs/claims
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

from bbjax.files import to_json, write_text
from bbjax.report import layers
from bbjax.runs.folder import Run
from bbjax.studies.plan import Planned, read_study
from bbjax.studies.records import record_of
from bbjax.studies.runner import commands_left


def keep(planned: Planned, run: Run, folder: Path, study: str) -> None:
    record = json.loads(to_json(record_of(planned, run)), parse_float=_rounded)
    lines = (f" {to_json(k)}: {to_json(v, indent=None)}" for k, v in record.items())
    text = ",\n".join([f' "study": {to_json(study)}', *lines])
    write_text(folder / f"{planned.name}.json", f"{{\n{text}\n}}\n")
    if planned.inspect:
        with np.load(run.states, allow_pickle=False) as archive:
            for name in archive.files[2:]:
                path = folder / f"{planned.name}-{name.replace(' ', '')}.png"
                layers.layer_figure(name, archive).savefig(path, dpi=90)


def _rounded(text: str) -> Any:
    return float(f"{float(text):.5g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--output", type=Path, default=Path("results"))
    flags = parser.parse_args()
    study, runs = read_study(flags.study, {})
    for planned in runs:
        run = Run(flags.workdir / planned.name)
        if not commands_left(planned, run):
            keep(planned, run, flags.output / study.partition(":")[0], study)
            print(planned.name)


if __name__ == "__main__":
    main()
