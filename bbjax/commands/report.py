"""`bbjax report`."""

import argparse
from pathlib import Path

from bbjax.report.page import write_report
from bbjax.runs import Run


def run(flags: argparse.Namespace) -> None:
    runs = [Run(folder) for folder in dict.fromkeys(flags.runs)]
    print(f"Report: {write_report(runs, Path(flags.output).expanduser())}")
