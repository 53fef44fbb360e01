"""Trains and scores the slot model on each row of the table in docs/objects.md.

    python -m tools.object_benchmark --boxes=boxes.npz          # every row, and then the table
    python -m tools.object_benchmark interaction:1 occlusion    # these rows; `:1` names a seed

Each run leaves a record in results/objects/. A row that has one is not run again.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import bbjax
from bbjax.files import read_json, to_json, write_text
from bbjax.main import keep_freed_memory
from bbjax.nn.machine import hardware
from bbjax.projects.objects.counting import compare_long_run
from bbjax.runs.predictor import Predictor
from tools import tables
from tools.object_tables import ROWS
from tools.stored import RESULTS

CONFIG = "objects:quick"
# Only rollouts count here, so one window of each video is enough for the one-step scores.
_SCORING = {"eval.videos": 200, "eval.window_stride": 100, "eval.long_videos": 0}
_CONTEXT, _LONG_STEPS, _STRETCH = 10, 2000, 40
_LONG_VIDEOS = 32


def measure_long_run(model: Predictor, path: Path) -> dict[str, float]:
    """Counts the objects and their motion at step 2,000, from the last videos of a file."""
    truth = np.load(path)["frames"][-_LONG_VIDEOS:] / np.float32(255)

    @jax.jit
    def roll(context: jax.Array) -> jax.Array:
        state = model.start(context)
        state = jax.lax.fori_loop(0, _LONG_STEPS - _STRETCH, lambda _, s: model.step(s)[0], state)
        return jax.lax.scan(lambda s, _: model.step(s), state, length=_STRETCH)[1].swapaxes(0, 1)

    return compare_long_run(np.asarray(roll(truth[:, :_CONTEXT])), truth)._asdict()


def read_means(scores: dict[str, Any]) -> dict[str, float]:
    """Returns the mean of each metric in one section of a run's results."""
    sections = {name: score for name, score in scores.items() if isinstance(score, dict)}
    return {name: score["mean"] for name, score in sections.items() if "mean" in score}


def run_row(name: str, seed: int, workdir: Path, boxes: Path | None) -> dict[str, Any]:
    """Trains and scores one row, unless its run is finished, and returns its record."""
    keys = {"seed": seed, **_SCORING} | ROWS[name].keys
    data = boxes if name == "boxes" else None
    folder = workdir / f"{name}-{seed}"
    minutes = None  # Known only for a run that is made in one go.
    if not (folder / "results.json").exists():
        is_fresh = not folder.exists()
        started = time.process_time()
        bbjax.train(CONFIG, folder, data=data, overrides=keys, report=False)
        minutes = round((time.process_time() - started) / 60, 1) if is_fresh else None
    results = read_json(folder / "results.json")
    config = results["config"]
    config["data"]["path"] = Path(config["data"]["path"]).name
    record = {
        "hardware": hardware(),
        "core_minutes": minutes,
        "scores": read_means(results["rollout"]),
        "last_frame": read_means(results["baselines"]["last_frame"]["rollout"]),
        "config": config,
    }
    if data:
        record["long_run"] = measure_long_run(bbjax.load(folder), data)
    elif keys["eval.long_videos"]:
        model, truth = (results["long_run"][who] for who in ("model", "truth"))
        record["long_run"] = {
            "right_count": model["right_count"]["mean"][-1],
            "true_right_count": truth["right_count"]["mean"][-1],
            "motion": model["speed"]["mean"][-1] / truth["speed"]["mean"][-1],
        }
    return record


def main() -> None:
    """Runs the rows that the command line names, and rewrites the manual's tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}, or NAME:SEED")
    parser.add_argument("--boxes", type=Path, help="the videos of the row `boxes`")
    parser.add_argument("--workdir", type=Path, default=Path("runs/object_benchmark"))
    flags = parser.parse_args()
    keep_freed_memory()  # As the command does.
    bbjax.keep_compiled_programs()
    for row in flags.rows or ROWS:
        name, _, chosen = row.partition(":")
        if name not in ROWS:
            parser.error(f"there is no row {name}")
        if name == "boxes" and not flags.boxes:
            print("The row `boxes` is left out, since there is no --boxes.")
            continue
        for seed in [int(chosen)] if chosen else range(ROWS[name].seeds):
            path = RESULTS / "objects" / f"{name}-{seed}.json"
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                write_text(path, to_json(run_row(name, seed, flags.workdir, flags.boxes)) + "\n")
    for page in tables.PAGES:
        write_text(page, tables.refresh_tables(page))


if __name__ == "__main__":
    main()
