"""What a study keeps of each run: enough for its tables and curves, and small enough to commit."""

from collections.abc import Iterable
from typing import Any

from bbjax.files import read_json
from bbjax.runs.folder import VALIDATED, Run
from bbjax.studies.plan import Planned

Record = dict[str, Any]

_KEPT = (
    *("name", "seed", "steps", "best_step", "wall_seconds", "hardware", "devices", "parameters"),
    *("stuck_on_black", "protocol", "versions", "config"),
)
_FAILED = ("failed_videos", "first_failed_step")
_LOGGED = ("step", "loss", "wall_seconds", *VALIDATED, "stuck_on_black")


def record_of(planned: Planned, run: Run) -> Record:
    results = run.read_results()
    record = {"arm": planned.experiment, "groups": planned.groups, **{k: results[k] for k in _KEPT}}
    declared = results["declared"]
    metrics = {name: declared["metrics"][name] for name in declared["headline"]}
    metrics |= {k: v for k, v in declared["metrics"].items() if k.startswith("nrmse") or k == "mse"}
    record["declared"] = declared | {
        "metrics": metrics,
        "curves": [],
        "tables": {},
        "published": {},
    }
    record |= _scores(results, metrics)
    record["baselines"] = {k: _scores(v, metrics) for k, v in results["baselines"].items()}
    record |= {"long_run": results["long_run"]} if "long_run" in results else {}
    record["log"] = [{key: row[key] for key in _LOGGED if key in row} for row in run.rows()]
    return record | ({"readouts": read_json(run.readouts)} if run.has_current_states() else {})


def _scores(results: Record, metrics: Iterable[str]) -> Record:
    return {
        protocol: {
            name: found for name, found in results[protocol].items() if name in (*metrics, *_FAILED)
        }
        for protocol in ("one_step", "rollout")
    }


def by_experiment(records: Iterable[Record]) -> dict[str, list[Record]]:
    experiments: dict[str, list[Record]] = {}
    for record in records:
        experiments.setdefault(record["arm"], []).append(record)
    return experiments
