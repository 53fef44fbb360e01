"""`bbjax inspect`."""

import argparse

import jax
import numpy as np

from bbjax.errors import require
from bbjax.evaluation.states import linear_readouts, states_through_time
from bbjax.files import replacing, to_json, write_text
from bbjax.machine import configure_libraries
from bbjax.report.page import write_report
from bbjax.report.states import readout_table
from bbjax.report.tables import as_text
from bbjax.runs import Run
from bbjax.training.step import fresh_variables
from bbjax.training.trained import open_trained


def run(flags: argparse.Namespace) -> None:
    configure_libraries()
    target = Run(flags.workdir)
    settings = target.recipe().settings
    require(target.results.exists(), f"{target.folder} is not scored yet: run bbjax eval first")
    with target.locked():
        trained = open_trained(target.folder)
        predictor = trained.predictor()
        pictures = states_through_time(predictor, settings)
        with replacing(target.states) as temporary:
            np.savez_compressed(temporary, **pictures)  # type: ignore[arg-type]
        found = {"best_step": trained.record["best_step"]}
        if not settings.data.path:  # A user's videos come with no positions.
            untrained = jax.jit(lambda: fresh_variables(predictor.model, settings))()
            found |= linear_readouts(predictor, untrained, settings)
            print(as_text(readout_table(settings.name, found)))
        write_text(target.readouts, to_json(found) + "\n")
        print(f"Report: {write_report([target], target.report)}")
