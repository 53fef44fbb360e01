"""`bbjax export`."""

import argparse
from pathlib import Path

from bbjax.machine import configure_libraries
from bbjax.training.trained import open_trained


def run(flags: argparse.Namespace) -> None:
    configure_libraries()
    open_trained(Path(flags.workdir)).export(Path(flags.output).expanduser())
    print(f"Exported: {flags.output}")
