"""`bbjax train`."""

import argparse
from pathlib import Path

from bbjax.commands.eval import evaluate_and_report
from bbjax.config import load_settings
from bbjax.machine import configure_libraries
from bbjax.runs import Run
from bbjax.settings import Settings
from bbjax.training.loop import checked_model, train
from bbjax.training.trained import open_trained


def run(flags: argparse.Namespace) -> None:
    configure_libraries()
    settings = load_settings(flags.config, flags.overrides)
    train_and_evaluate(
        settings, Run(flags.workdir or Path("runs", settings.name.replace(":", "-")))
    )


def train_and_evaluate(settings: Settings, run: Run) -> None:
    run.require_compatible(settings)
    model = checked_model(settings)
    with run.locked():
        run.require_compatible(settings)  # Another process may have got there meanwhile.
        train(model, settings, run)
        evaluate_and_report(open_trained(run.folder), settings, run)
