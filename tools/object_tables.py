"""The rows on which the slot model is scored, and their tables in docs/objects.md."""

from typing import Any, NamedTuple

from tools.stored import Record, Rows, read_records

_NOT_MEASURED = "not measured"


class Row(NamedTuple):
    """A benchmark: its config keys, the score that counts, that in words, and how many seeds."""

    keys: dict[str, Any]
    score: str
    meaning: str
    seeds: int = 1


def _gswm(scenario: str, slots: int, seeds: int = 1, **more: Any) -> Row:
    keys = {"data.source": "gswm", "data.scenario": scenario, "model.slots": slots}
    keys |= {f"eval.{name}": value for name, value in more.items()}
    return Row(keys, "summed_distance", "G-SWM's distance, summed over 10 steps", seeds)


def _phyworld(scenario: str) -> Row:
    keys = {"data.source": "phyworld", "data.scenario": scenario, "model.slots": 3}
    return Row(keys, "velocity_error_out", "PhyWorld's velocity error, out of distribution")


ROWS = {
    "boxes": Row({"model.slots": 4}, "mse_per_pixel", "MSE per pixel over 20 steps", seeds=3),
    "interaction": _gswm("interaction", 4, seeds=3, long_videos=16, long_steps=2000),
    "occlusion": _gswm("occlusion", 4),
    "two_layer": _gswm("two_layer", 7),
    "two_layer_dense": _gswm("two_layer_dense", 17),
    "uniform": _phyworld("uniform"),
    "parabola": _phyworld("parabola"),
    "collision": _phyworld("collision"),
    "paper": Row({"data.source": "simulate", "model.slots": 4}, "mse", "the paper's 20-step MSE"),
    "digits": Row(
        {"data.source": "digits", "model.slots": 6}, "mse_per_frame", "Moving MNIST's MSE a frame"
    ),
    "shapes": Row({"model.slots": 8}, "mse_per_pixel", "MSE per pixel over 20 steps"),
}


def tabulate_objects() -> Rows:
    """The score of each row, for each seed."""
    yield "row", "score", "slots", "`objects:quick`, by seed", "last frame", "core-minutes"
    for name, row in ROWS.items():
        records = _read_seeds(name)
        start = f"`{name}`", row.meaning, str(row.keys["model.slots"])
        if not records:
            yield *start, _NOT_MEASURED, "", ""
            continue
        scores = ", ".join(f"{record['scores'][row.score]:.3g}" for record in records)
        minutes = ", ".join(str(record["core_minutes"] or "-") for record in records)
        yield *start, scores, f"{records[0]['last_frame'][row.score]:.3g}", minutes


def tabulate_objects_long_run() -> Rows:
    """What is left of the objects and of their motion at step 2,000, for each seed."""
    yield "row", "frames with the right count", "the same in true videos", "motion over the truth's"
    for name in ("boxes", "interaction"):
        runs = [record["long_run"] for record in _read_seeds(name)]
        formats = {"right_count": ".1%", "true_right_count": ".1%", "motion": ".2f"}
        cells = [", ".join(format(run[key], spec) for run in runs) for key, spec in formats.items()]
        yield f"`{name}`", *(cell or _NOT_MEASURED for cell in cells)


def _read_seeds(name: str) -> list[Record]:
    records = read_records("objects")
    return [record for stem, record in records.items() if stem.rpartition("-")[0] == name]
