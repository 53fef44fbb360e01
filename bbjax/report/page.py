"""One self-contained page for one run or several."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from bbjax.errors import require
from bbjax.evaluation.samples import load_samples
from bbjax.files import read_json, replacing, write_text
from bbjax.report import figures, pictures, tables
from bbjax.runs import Run

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bbjax.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)


def write_report(runs: Sequence[Run], folder: Path) -> Path:
    """Writes `index.html`, with each picture both inside it and beside it. Returns its path."""
    for run in runs:
        require(
            run.results.is_file() and run.samples.is_file(),
            f"no scored run in {run.folder}: train there, or run bbjax eval first",
        )
    owner = Run(folder.absolute().parent)
    require(
        not (folder.name == "report" and owner.results.exists())
        or [run.folder.resolve() for run in runs] == [owner.folder.resolve()],
        f"{folder} is a run's own report; choose another --output",
    )
    named = _by_label(runs)
    results = {label: read_json(run.results) for label, run in named.items()}
    logs = {label: run.rows() for label, run in named.items()}

    def embedded(name: str, content: bytes) -> str:
        with replacing(folder / name) as temporary:
            temporary.write_bytes(content)
        return f"data:image/{name[-3:]};base64,{base64.b64encode(content).decode()}"

    curves = {"Error by step": embedded("error_by_step.png", figures.error_by_step(results))}
    if any("long_run" in found for found in results.values()):
        curves["A long free run"] = embedded("long_run.png", figures.long_run_curves(results))
    if any(logs.values()):
        curves["Training"] = embedded("training.png", figures.training_curves(logs))
    videos = {}
    for number, (label, run) in enumerate(named.items(), 1):
        samples = load_samples(run.samples)
        videos[label] = {
            "strips": embedded(f"strips_{number}.png", pictures.strips(samples)),
            "animation": embedded(f"animation_{number}.gif", pictures.animation(samples)),
        }
    details = (tables.physics_table, tables.long_run_table, tables.pixel_table, tables.runs_table)
    page = _TEMPLATES.get_template("page.html").render(
        results=results,
        scopes={label: tables.scope(found) for label, found in results.items()},
        comparable=len({_test_of(found) for found in results.values()}) == 1,
        headline=tables.headline_table(results),
        details=[table for make in details if (table := make(results)).rows],
        curves=curves,
        videos=videos,
    )
    write_text(folder / "index.html", page)
    return folder / "index.html"


def _by_label(runs: Sequence[Run]) -> dict[str, Run]:
    """Runs under their folders' names or, where two share one, under their paths."""
    names = [run.folder.resolve().name for run in runs]
    return {
        name if names.count(name) == 1 else str(run.folder): run
        for name, run in zip(names, runs, strict=True)
    }


def _test_of(results: Any) -> str:
    keys = ("path", "seed", "balls", "radius", "speed", "size", "noise")
    return repr([results["protocol"], *(results["config"]["data"][key] for key in keys)])
