"""The time to the paper's error is that of the first validation under it."""

import json
import shutil

import pytest

from bbjax.runs.folder import Run
from tests.helpers import FIXTURES
from tools.time_to_target import race


def logged_run(folder, name, errors):
    run = Run(folder)
    shutil.copy(FIXTURES / "run_format_1" / "config.json", run.config)
    run.config.write_text(json.dumps(json.loads(run.config.read_text()) | {"name": name}))
    rows = [
        {"step": step, "wall_seconds": 60 * step, "rollout_mse": error, "hardware": "CPU"}
        for step, error in enumerate(errors, 1)
    ]
    run.metrics.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return run


@pytest.mark.parametrize(
    ("name", "target", "reached", "seconds"),
    [
        ("lstm", 111.11, True, 60),
        ("convlstm", 95.67, True, 180),
        ("multi_decoder:quick", 60.37, True, 240),
        ("seq2seq", 27.13, False, 300),
        ("steady", 27.13, False, 300),
    ],
)
def test_each_model_races_its_published_error(name, target, reached, seconds, tmp_path):
    found = race(logged_run(tmp_path, name, [100, None, 90, 60, 40, 50]))
    assert (found["target"], found["reached"], found["wall_seconds"]) == (target, reached, seconds)


def test_a_run_with_no_validation_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="not been validated"):
        race(logged_run(tmp_path, "lstm", [None]))
