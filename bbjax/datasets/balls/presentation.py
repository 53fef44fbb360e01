"""How a report shows scores on balls."""

import dataclasses
from collections.abc import Mapping

from bbjax.datasets.balls.published import PUBLISHED, PUBLISHED_AT_30
from bbjax.datasets.balls.tracking import EVENTS
from bbjax.datasets.presentation import Presentation, Results, Rows
from bbjax.report.cells import Table, number, with_error

_PAPERS_DATA = {"path": "", "balls": 3, "radius": 1.2, "speed": 0.5, "noise": 0}
_PROTOCOLS = {"one_step": "1-step", "rollout": "rollout"}


def of(results: Results) -> Presentation | None:
    """None unless the results were measured on balls."""
    arena = results["protocol"].get("arena")
    if not (arena or results["protocol"].get("balls")):
        return None
    published = {} if arena else _published_beside(results)
    shown = Presentation(
        mse="mse",
        mse_unit="paper's unit",
        note="MSE is in the paper's unit: 900 x the mean squared error of a pixel in [0, 1]. "
        "Centroid distance is in pixels.",
        headline={"centroid_distance": ("centroid", -1)},
        curves={
            "centroid_distance": "centroid distance (pixels)",
            "position_error": "position error (pixels)",
        },
        logarithmic=("centroid_distance", "position_error"),
        long_run={
            "right_count": "share of frames with the right ball count",
            "ball_count": "balls",
            "kinetic_energy": "kinetic energy (box units² / frame²)",
        },
        references={"oracle": "oracle (true simulator)", "floor": "floor (true frames)"},
        published=published,
        credit="Published figures are from Cenzato, Testolin and Zorzi (2019)." * bool(published),
        tables=lambda rows: {"physics": _physics_table(rows), "events": _event_table(rows)},
        readout_table=readout_table,
    )
    if not arena:
        return shown
    return dataclasses.replace(
        shown,
        note=shown.note.replace("Centroid distance is", "Position error is of visible balls,"),
        headline={"position_error": ("position error", -1)},
        tables=lambda rows: {"curtain": _curtain_table(rows)},
    )


def _curtain_table(rows: Rows) -> Table:
    passes = [(label, r["rollout"].get("came_out")) for label, r in rows]
    cells = [
        [label, with_error(found), number(found["of"], ",")] for label, found in passes if found
    ]
    note = "A ball counts if it is within one radius of its place when it is wholly out again."
    return Table("Passes behind the curtain", ["", "came out", "passes"], cells, note)


def suite_table(by_test: Mapping[str, Results]) -> Table:
    """One model's row for each test, beside the yardsticks."""

    def row(found: Results) -> list[str]:
        scored = found, found.get("oracle"), found["baselines"]["last_frame"]
        counts = found.get("long_run", {}).get("model", {}).get("right_count", {"mean": [None]})
        errors = [with_error(scores and scores["rollout"]["mse"]) for scores in scored]
        return [*errors, number(counts["mean"][-1]), with_error(found["rollout"].get("came_out"))]

    header = ["", "MSE", "oracle", "last frame", "right count", "came out"]
    note = (
        "MSE is the rollout's, in the paper's unit. The right count is the share of frames with it "
        "at the end of the long run."
    )
    return Table("The suite", header, [[name, *row(r)] for name, r in by_test.items()], note)


def _published_beside(results: Results) -> Mapping[str, tuple[float | None, ...]]:
    """The published figures that were measured on the same kind of videos, in the same way."""
    data, protocol = results["config"]["data"], results["protocol"]
    same = (protocol["context"], protocol["horizon"]) == (10, 20)
    same = same and data.items() >= _PAPERS_DATA.items()
    return {60: PUBLISHED, 30: PUBLISHED_AT_30}.get(data["size"], {}) if same else {}


def _physics_table(rows: Rows) -> Table:
    columns = {
        "position_error": "position error (pixels)",
        "steps_within_radius": "steps within one radius",
    }
    cells = [[label, *(with_error(r["rollout"].get(c)) for c in columns)] for label, r in rows]
    note = "Steps within one radius cannot exceed the horizon."
    return Table("Physics", ["", *columns.values()], cells, note)


def _event_table(rows: Rows) -> Table:
    def cell(found: Results, protocol: str, event: str) -> str:
        return number(found.get(protocol, {}).get("by_event", {}).get(event, {}).get("mse"))

    columns = [(protocol, event) for protocol in _PROTOCOLS for event in EVENTS]
    header = [f"{_PROTOCOLS[protocol]}, {event.replace('_', ' ')}" for protocol, event in columns]
    cells = [[label, *(cell(found, *column) for column in columns)] for label, found in rows]
    note = "In a rollout a frame counts under the hardest event so far."
    return Table("MSE by event", ["", *header], cells, note)


def readout_table(label: str, found: Results) -> Table:
    def cells(name: str, *keys: str) -> list[str]:
        scores = found["layers"].get(name)
        targets = ("position", "velocity")
        return [number(scores and scores[t][key], ".2f") for t in targets for key in keys]

    rows = [
        [name, *cells(name, "r2", "error"), *cells(f"{name}, untrained", "r2")]
        for name in found["layers"]
        if not name.endswith(", untrained")
    ]
    header = ["source", "position R²", "error (pixels)", "velocity R²", "error (pixels / frame)"]
    header += ["position R², untrained", "velocity R², untrained"]
    note = (
        f"A linear map from a 5 x 5 grid of the state around a point on a ball, fitted on "
        f"{found['fitted_videos']} training videos and scored on {found['scored_videos']} "
        f"{found['split']} videos. Errors are root mean squares."
    )
    return Table(f"Linear read-out of {label}", header, rows, note)
