"""The tables that results declare."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bbjax.report.cells import Table, mark_best, number, with_error

Results = Mapping[str, Any]
Runs = Mapping[str, Results]
Columns = Mapping[str, Sequence[str]]  # The keys that lead to each heading's figure.

_BASELINES = {
    "last_frame": "persistence (last frame)",
    "optical_flow": "optical flow",
    "mean_frame": "mean frame",
    "blank": "blank frame",
}
_MOST_LEADS = 12


class Row(NamedTuple):
    """Labelled scores. `kind` is `run`, `init_from`, `reference`, `floor` or a baseline's name."""

    label: str
    scores: Results
    kind: str


def declared_by(runs: Runs) -> dict[str, Any]:
    """What the first run declares, with the metrics that only the others do."""
    first, *others = (results["declared"] for results in runs.values())
    merged = dict(first)
    for other in others:
        merged["metrics"] = other["metrics"] | merged["metrics"]
        for key in ("headline", "curves"):
            merged[key] = list(dict.fromkeys([*merged[key], *other[key]]))
    return merged


def title_of(metric: Mapping[str, Any]) -> str:
    return str(metric["label"] + (metric["unit"] and f" ({metric['unit']})"))


def figure_at(scores: Any, keys: Sequence[str]) -> Any:
    """None if the results have no such figure."""
    for key in keys:
        scores = (scores or {}).get(key)
    return scores


def rows_of(runs: Runs) -> list[Row]:
    """The runs and what they started from, then the first run's baselines and references."""
    first, starts = next(iter(runs.values())), {}
    for results in (results for results in runs.values() if "init_from" in results):
        starts[f"{results['config']['train']['init_from']} (before tuning)"] = results["init_from"]
    rows = [Row(label, results, "run") for label, results in runs.items()]
    rows += [Row(label, scores, "init_from") for label, scores in starts.items()]
    simple, labels = first["baselines"], first["declared"]["labels"]
    rows += [Row(label, simple[name], name) for name, label in _BASELINES.items() if name in simple]
    return rows + [
        Row(labels.get(name, name), first[name], "floor" if name == "floor" else "reference")
        for name in first.get("references", ())
    ]


def headline_columns(runs: Runs) -> Columns:
    declared, horizon = declared_by(runs), next(iter(runs.values()))["protocol"]["horizon"]
    metrics = {name: declared["metrics"][name] for name in declared["headline"]}
    steps = f"over steps 1 to {horizon}" if horizon > 1 else "at step 1"
    columns = [(f"1-step {title_of(m)}", ("one_step", name)) for name, m in metrics.items()]
    for name, metric in metrics.items():
        title = f"{metric['average']} {title_of(metric)} {steps}".strip()
        columns.append((title, ("rollout", name)))
    return {title: at for title, at in columns if any(figure_at(r, at) for r in runs.values())}


def directions(runs: Runs, columns: Columns) -> list[int]:
    metrics = declared_by(runs)["metrics"]
    return [metrics.get(keys[-1], {}).get("direction", 0) for keys in columns.values()]


def headline_table(runs: Runs) -> Table:
    declared, protocol = declared_by(runs), next(iter(runs.values()))["protocol"]
    rows = [row for row in rows_of(runs) if row.kind != "floor"]
    rows += [Row(f"{k} (published)", v, "reference") for k, v in declared["published"].items()]
    error = f"± is the standard error over {declared['noun']}."
    if protocol["overlap"] > 1:
        enough = protocol["videos"] > protocol["overlap"]
        error = "± is the standard error, allowing for starts that share frames."
        error = error if enough else "All starts share frames, so there is no standard error."
    return _table("Scores", runs, rows, headline_columns(runs), f"{declared['note']} {error}")


def declared_tables(runs: Runs) -> dict[str, Table]:
    """By the names of their files. One may have no rows."""
    tables = {}
    for name, table in declared_by(runs)["tables"].items():
        if not table["by_step"]:
            rows = [row for row in rows_of(runs) if row.kind != "floor" or name != "pixels"]
            tables[name] = _table(table["title"], runs, rows, table["columns"], table["note"])
    return tables


def lead_tables(label: str, results: Results) -> dict[str, Table]:
    """One run's scores at up to a dozen lead times."""
    tables, (leads, head) = {}, leads_of(results)
    steps = np.unique(np.linspace(0, len(leads) - 1, _MOST_LEADS).round().astype(int))
    for name, table in results["declared"]["tables"].items():
        found = {k: figure_at(results, keys) for k, keys in table["columns"].items()}
        if table["by_step"] and (found := {k: summary for k, summary in found.items() if summary}):
            curves = [(s["by_step"], s["by_step_standard_error"]) for s in found.values()]
            rows = [
                [number(leads[n], "g"), *(number(mean[n], "", error[n]) for mean, error in curves)]
                for n in steps
            ]
            tables[name] = Table(f"{table['title']}: {label}", [head, *found], rows, table["note"])
    return tables


def leads_of(results: Results) -> tuple[list[float], str]:
    """How far ahead each step of the rollout is, and in what."""
    minutes, steps = results["protocol"]["step_minutes"], range(results["protocol"]["horizon"])
    for unit, size in (("days", 1440), ("hours", 60), ("minutes", 0)):
        if minutes and minutes >= size:
            return [(step + 1) * minutes / (size or 1) for step in steps], f"{unit} ahead"
    return [step + 1 for step in steps], "steps ahead"


def _table(title: str, runs: Runs, rows: Sequence[Row], columns: Columns, note: str) -> Table:
    """A reference knows more than a model may, so it is no rival for the best."""

    def cell(found: Any) -> str:
        style = "," if isinstance(found, int) else ""
        return with_error(found) if isinstance(found, dict) else number(found, style)

    def has(row: Row, keys: Sequence[str]) -> bool:
        return figure_at(row.scores, keys) is not None

    columns = {head: keys for head, keys in columns.items() if any(has(r, keys) for r in rows)}
    cells = [[r.label, *(cell(figure_at(r.scores, k)) for k in columns.values())] for r in rows]
    rivals = [
        c for c, row in zip(cells, rows, strict=True) if row.kind not in ("reference", "floor")
    ]
    mark_best(rivals, directions(runs, columns))
    return Table(title, ["", *columns], cells if columns else [], note)


def long_run_table(runs: Runs) -> Table:
    declared, rows = declared_by(runs), []
    for label, results in runs.items():
        if long := results.get("long_run"):
            for name, curves in ((label, long["model"]), ("truth", long["truth"])):
                cells = [number(long["steps"][-1], ","), number(long["videos"], ",")]
                for key, (_, factor) in declared["long_run"].items():
                    value = curves.get(key, {}).get("mean", [None])[-1]
                    cells.append(number(value and value * factor))
                rows.append([name, *cells])
    header = ["", "step", declared["noun"], *(title for title, _ in declared["long_run"].values())]
    return Table("The end of a long free run", header, rows, "Means over the last 40 frames.")


def runs_table(runs: Runs) -> Table:
    rows = [
        [
            label,
            results["name"],
            results.get("data", {}).get("name") or results["config"]["data"]["path"] or "simulated",
            *(number(results[key], ",") for key in ("parameters", "best_step", "steps")),
            number(results["wall_seconds"] and results["wall_seconds"] / 60, ".1f"),
            results["hardware"] or "-",
            number(results["seed"], "d"),
        ]
        for label, results in runs.items()
    ]
    header = ["", "config", "data", "parameters", "best step", "steps", "minutes", "hardware"]
    return Table("How the runs were made", [*header, "seed"], rows)


def readout_table(label: str, results: Results, found: Results) -> Table:
    """What `bbjax inspect` has found in the run that has these results."""
    units, layers = results["declared"]["readout"]["units"], found["layers"]
    columns = [(t, key, "") for t in units for key in ("r2", "error")]
    columns += [(target, "r2", ", untrained") for target in units]
    rows = [
        [name, *(number(figure_at(layers, (name + how, t, key)), ".2f") for t, key, how in columns)]
        for name in layers
        if not name.endswith(", untrained")
    ]
    header = [f"{t} R²{how}" if key == "r2" else f"error ({units[t]})" for t, key, how in columns]
    note = (
        f"{results['declared']['readout']['method']}, fitted on {found['fitted_videos']} training "
        f"videos and scored on {found['scored_videos']} {found['split']} videos. Errors are root "
        "mean squares."
    )
    return Table(f"Linear read-out of {label}", ["source", *header], rows, note)
