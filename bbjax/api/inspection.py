"""Adds a run's hidden states to its report."""

from pathlib import Path

import jax
import numpy as np

from bbjax.api.inputs import Data, opened
from bbjax.errors import require
from bbjax.evaluation.readouts import linear_readouts, states_through_time
from bbjax.files import replacing, to_json, write_text
from bbjax.report.cells import Table
from bbjax.report.page import write_report
from bbjax.report.tables import readout_table
from bbjax.runs import Run
from bbjax.runs.trained import open_trained
from bbjax.training.step import fresh_variables


def inspect(workdir: str | Path, data: Data) -> tuple[Table | None, Path]:
    target = Run(workdir)
    settings = target.read_config().settings
    require(target.results.exists(), f"{target.folder} is not scored yet: run bbjax eval first")
    with target.locked():
        trained, dataset = (
            open_trained(target.folder),
            opened(settings, data, run=target.read_config())[1],
        )
        predictor = trained.predictor()
        pictures = states_through_time(predictor, dataset, settings.eval)
        with replacing(target.states) as temporary:
            np.savez_compressed(temporary, **pictures)  # type: ignore[arg-type]
        untrained = jax.jit(lambda: fresh_variables(predictor.model, settings))()
        found = linear_readouts(predictor, untrained, dataset, settings.eval)
        write_text(target.readouts, to_json({"best_step": trained.record["best_step"]} | found))
        table = readout_table(settings.name, target.read_results(), found) if found else None
        return table, write_report([target], target.report)
