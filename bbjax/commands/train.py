"""`bbjax train`."""

import argparse
import contextlib
import logging
from pathlib import Path

from bbjax.commands.eval import evaluate_and_report
from bbjax.config import load_settings
from bbjax.errors import require
from bbjax.machine import configure_libraries
from bbjax.runs import Run
from bbjax.settings import Settings
from bbjax.training import devices
from bbjax.training.loop import checked_model, train
from bbjax.training.trained import open_trained


def run(flags: argparse.Namespace) -> None:
    configure_libraries()
    settings = load_settings(flags.config, flags.overrides)
    given = [value is not None for value in (flags.coordinator, flags.processes, flags.process_id)]
    require(all(given) or not any(given), "--coordinator, --processes and --process-id go together")
    if flags.coordinator is not None:
        devices.join_cluster(flags.coordinator, flags.processes, flags.process_id)
    train_and_evaluate(
        settings, Run(flags.workdir or Path("runs", settings.name.replace(":", "-")))
    )


def train_and_evaluate(settings: Settings, run: Run) -> None:
    """Of several processes, all train; the first alone holds the lock, speaks and scores."""
    first = devices.is_first_process()
    if first:
        run.require_compatible(settings)
    else:
        logging.getLogger("bbjax").setLevel(logging.ERROR)
    model = checked_model(settings)
    with run.locked() if first else contextlib.nullcontext():
        if first:
            run.require_compatible(settings)  # Another process may have got there meanwhile.
        devices.wait_for_others()
        train(model, settings, run)
        trained = open_trained(run.folder)
        devices.leave_cluster()
        if first:
            evaluate_and_report(trained, settings, run)
