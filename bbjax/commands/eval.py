"""`bbjax eval`."""

import argparse
import dataclasses
import hashlib
import logging
import os
import re
from pathlib import Path
from typing import Any

from bbjax.config import with_overrides
from bbjax.data.splits import require_unseen
from bbjax.errors import require
from bbjax.evaluation.protocol import BEHIND_LAST_FRAME, STUCK_ON_BLACK, beats_last_frame, evaluate
from bbjax.evaluation.samples import save_samples
from bbjax.files import read_json, to_json, write_text
from bbjax.machine import configure_libraries, hardware, versions
from bbjax.report.page import write_report
from bbjax.report.tables import as_text, headline_table, scope
from bbjax.runs import FORMAT_VERSION, Run
from bbjax.settings import Settings
from bbjax.training.trained import Trained, open_trained

log = logging.getLogger(__name__)

_ANOTHER_TEST = ("data.", "model.", "eval.split", "precision")
_SAME_VIDEOS = ("data.source", "data.cache_dir")


def run(flags: argparse.Namespace) -> None:
    configure_libraries()
    require(flags.workdir or flags.model, "give --workdir or --model")
    foreign = [key for key in flags.overrides if key.startswith(("train.", "name"))]
    require(
        not foreign,
        f"eval takes data.*, eval.*, model.*, seed and precision, not {', '.join(foreign)}",
    )
    target = Run(flags.workdir or Path("runs", f"{Path(flags.model).stem}-eval"))
    if flags.model:
        _require_free_for(flags.model, target)
    else:
        target.recipe()
    trained = open_trained(flags.model or target.folder)
    whole = {"eval.videos": "0", "eval.window_stride": "1"} if flags.full else {}
    # Simulating a few test videos is quicker than building a dataset, and gives the same ones.
    overrides = {"data.source": "simulate", **flags.overrides, **whole}
    own, values = trained.recipe.settings, dataclasses.asdict(trained.recipe.settings)
    path = os.path.abspath(os.path.expanduser(overrides.get("data.path", own.data.path)))
    if not own.data.path or path != own.data.path:
        # Nothing trains on these videos, so they may be shorter than a training clip.
        values["train"] |= {"context": 1, "horizon": 1}
    settings = with_overrides(values, overrides)
    require_unseen(settings, own)
    with target.locked():
        evaluate_and_report(
            trained, settings, target, {"model": flags.model} if flags.model else {}
        )


def _require_free_for(model: str, target: Run) -> None:
    scored = read_json(target.results).get("model") if target.results.exists() else model
    require(
        scored == model and not target.config.exists(),
        f"{target.folder} holds another model's results; choose another --workdir",
    )


def evaluate_and_report(
    trained: Trained, settings: Settings, target: Run, extra: dict[str, Any] | None = None
) -> None:
    """Writes the results and, if they are on the run's own model and test data, its report."""
    predictor, own = trained.with_model(settings.model).predictor(), trained.recipe.settings.flat()
    predictor.precision = settings.precision
    changed = {
        key: value
        for key, value in settings.flat().items()
        if key.startswith(_ANOTHER_TEST) and key not in _SAME_VIDEOS and value != own[key]
    }
    log.info("Scoring the weights of step %d.", trained.record["best_step"])
    results = {"format_version": FORMAT_VERSION, "name": settings.name, **(extra or {})}
    results |= evaluate(predictor, settings) | trained.record
    results |= {
        "seed": settings.seed,
        "parameters": trained.parameters,
        "versions": versions(),
        "scored_on": hardware(),
        "overrides": changed,
        "config": dataclasses.asdict(settings)
        | {"train": dataclasses.asdict(trained.recipe.settings.train)},
    }
    path = target.folder / f"results-{_slug(changed)}.json" if changed else target.results
    write_text(path, to_json(results) + "\n")
    results = read_json(path)
    print(f"{scope(results)}\n{as_text(headline_table({settings.name: results}))}\nResults: {path}")
    if results["stuck_on_black"]:
        log.warning(STUCK_ON_BLACK)
    elif not beats_last_frame(results):
        log.warning(BEHIND_LAST_FRAME)
    if not changed:
        save_samples(target.samples, predictor, settings)
        print(f"Report: {write_report([target], target.report)}")


def _slug(changed: dict[str, Any]) -> str:
    """Names the overrides; a digest stands in where a file's name could not hold them."""
    text = "-".join(f"{key.rpartition('.')[2]}={value}" for key, value in changed.items())
    plain = re.fullmatch(r"[\w.=-]{1,100}", text)
    return text if plain else hashlib.sha256(text.encode()).hexdigest()[:12]
