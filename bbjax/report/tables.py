"""Tables of scores, as rows of text."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from bbjax.evaluation.physics import EVENTS, LONG_LAG
from bbjax.report.published import PUBLISHED, PUBLISHED_AT_30
from bbjax.settings import DataSettings

Results = Mapping[str, Any]

LIVELINESS = {
    "right_count": "share of frames with the right ball count",
    "ball_count": "balls",
    "kinetic_energy": "kinetic energy (box units² / frame²)",
    "brightness": "brightness (900 x mean squared pixel)",
    "motion_1": "motion (MSE, frames 1 apart)",
    f"motion_{LONG_LAG}": f"motion (MSE, frames {LONG_LAG} apart)",
}
_BASELINES = {"last_frame": "last frame", "mean_frame": "mean frame", "blank": "blank frame"}
_YARDSTICKS = {"oracle": "oracle (true simulator)", "floor": "floor (true frames)"}
_MSE_NOTE = "MSE is in the paper's unit: 900 x the mean squared error of a pixel in [0, 1]."


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if abs(value) >= 1 else f"{value:.3g}"


def with_error(summary: Mapping[str, Any] | None) -> str:
    if not summary:
        return "-"
    error = summary.get("standard_error")
    if error is None:
        return number(summary["mean"])
    two_digits = float(f"{round(error, 12):.2g}")
    return f"{number(summary['mean'])} ± {two_digits:g}"


def scope(results: Results) -> str:
    """What was scored, in a sentence."""
    p = results["protocol"]
    windows = "every" if p["window_stride"] == 1 else f"one in {p['window_stride']} of the"
    return (
        f"{p['videos']} of {p['videos_in_split']} {p['split']} videos, {p['context']} frames of "
        f"context, {windows} one-step window{'s' * (p['window_stride'] > 1)}"
        + ("." if p["full"] else "; `bbjax eval --full` scores all.")
    )


def with_yardsticks(runs: Mapping[str, Results]) -> Iterator[tuple[str, Results]]:
    """The runs, then the first run's baselines, oracle and floor."""
    yield from runs.items()
    first = next(iter(runs.values()))
    yield from ((label, first["baselines"][name]) for name, label in _BASELINES.items())
    yield from ((label, first[name]) for name, label in _YARDSTICKS.items() if name in first)


def _published_beside(results: Results) -> Mapping[str, tuple[float | None, ...]]:
    """The published figures that were measured on the same kind of videos, in the same way."""
    data, paper = results["config"]["data"], DataSettings()
    keys = ("path", "balls", "radius", "speed", "noise")
    protocol = (results["protocol"]["context"], results["protocol"]["horizon"])
    same = protocol == (10, 20) and all(data[key] == getattr(paper, key) for key in keys)
    return {60: PUBLISHED, 30: PUBLISHED_AT_30}.get(data["size"], {}) if same else {}


def headline_table(runs: Mapping[str, Results]) -> Table:
    first = next(iter(runs.values()))
    balls = first["protocol"]["balls"]
    metrics = {"mse": "MSE", **({"centroid_distance": "centroid"} if balls else {"ssim": "SSIM"})}
    protocols = {"one_step": "1-step", "rollout": f"{first['protocol']['horizon']}-step"}
    rows = [
        [label, *(with_error(found.get(p, {}).get(m)) for p in protocols for m in metrics)]
        for label, found in with_yardsticks(runs)
        if label != _YARDSTICKS["floor"]
    ]
    published = _published_beside(first)
    rows += [[f"{name} (published)", *map(number, row)] for name, row in published.items()]
    header = ["", *(f"{p} {m}" for p in protocols.values() for m in metrics.values())]
    units = " Centroid distance is in pixels." if balls else ""
    return Table("Scores", header, rows, f"{_MSE_NOTE}{units} ± is the standard error over videos.")


def pixel_table(runs: Mapping[str, Results]) -> Table:
    columns = {
        "mse_per_pixel": "MSE per pixel",
        "mse_per_frame": "MSE per frame (sum)",
        "mae": "MAE per pixel",
        "psnr": "PSNR (dB)",
        "ssim": "SSIM",
    }
    rows = [
        [label, *(with_error(found["rollout"][name]) for name in columns)]
        for label, found in with_yardsticks(runs)
        if label != _YARDSTICKS["floor"]
    ]
    return Table("Other pixel measures of the rollout", ["", *columns.values()], rows)


def physics_table(runs: Mapping[str, Results]) -> Table:
    rows = []
    for label, found in with_yardsticks(runs):
        rollout = found["rollout"]
        if "by_event" in rollout:
            split = [
                number(found[p]["by_event"][event]["mse"]) if p in found else "-"
                for p in ("one_step", "rollout")
                for event in EVENTS
            ]
            within = with_error(rollout["steps_within_radius"])
            parts = (" / ".join(part) for part in (split[:3], split[3:]))
            rows.append([label, with_error(rollout["position_error"]), within, *parts])
    header = [
        "",
        "position error (pixels)",
        "steps within one radius",
        "1-step MSE*",
        "rollout MSE*",
    ]
    note = (
        "* In free flight / at a wall bounce / at a ball collision. In a rollout a frame counts "
        "under the hardest event so far. Steps within one radius cannot exceed the horizon."
    )
    return Table("Physics", header, rows, note)


def long_run_table(runs: Mapping[str, Results]) -> Table:
    rows = []
    for label, results in runs.items():
        if long := results.get("long_run"):
            for name, curves in ((label, long["model"]), ("true videos", long["truth"])):
                ends = [number(curves[m]["mean"][-1]) if m in curves else "-" for m in LIVELINESS]
                rows.append([name, f"{long['steps'][-1]:,}", str(long["videos"]), *ends])
    header = ["", "step", "videos", *LIVELINESS.values()]
    return Table("The end of a long free run", header, rows, "Means over the last 40 frames.")


def runs_table(runs: Mapping[str, Results]) -> Table:
    rows = [
        [
            label,
            results["name"],
            results["config"]["data"]["path"] or "bouncing balls",
            f"{results['parameters']:,}",
            f"{results['best_step']:,} of {results['steps']:,}",
            f"{(results['wall_seconds'] or 0) / 60:.1f}",
            str(results["hardware"]),
            str(results["seed"]),
        ]
        for label, results in runs.items()
    ]
    header = ["", "config", "data", "parameters", "best step", "minutes", "hardware", "seed"]
    return Table("How the runs were made", header, rows)


def as_text(table: Table) -> str:
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, table.note])
