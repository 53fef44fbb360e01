"""Writes one self-contained page for one run or several."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from bbjax.config.keys import DataSettings
from bbjax.errors import require
from bbjax.evaluation.samples import Samples, load_samples
from bbjax.files import write_text
from bbjax.report import ensembles, exports, findings, pictures, sections, seeds, tables
from bbjax.report.cells import Table
from bbjax.report.folder import PAGE, prepare_folder
from bbjax.report.results import Results, Runs, merge_declared
from bbjax.report.sections import Picture, Sections
from bbjax.runs.folder import Run

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bbjax.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
# Runs may differ in these `data.*` keys and still be scored on the same videos.
_NEUTRAL_DATA_KEYS: dict[str, Any] = {"cache_dir": "", "train_videos": 1}
_PROTOCOL_KEYS = ("split", "videos", "context", "horizon", "one_step_targets", "left_out")


@dataclasses.dataclass(frozen=True)
class Page:
    """What goes on a page.

    Attributes:
        title: Its heading.
        runs: By label. Each gets a row in the tables.
        featured: The labels of those that also get curves and pictures.
        groups: The runs that differ only in their seed. By default they are found by their configs.
        extra: Further sections, which follow the viewer.
        warnings: Further sentences for the top of the page.
    """

    title: str
    runs: Mapping[str, Run]
    featured: Sequence[str]
    groups: seeds.Groups | None = None
    extra: Sections = dataclasses.field(default_factory=dict)
    warnings: Sequence[str] = ()


def write_report(runs: Sequence[Run], folder: Path) -> Path:
    """Writes the report of some runs into a folder, and returns the path of its page."""
    owner = Run(folder.absolute().parent)
    if folder.name == "report" and owner.results.exists():
        require(
            [run.folder.resolve() for run in runs] == [owner.folder.resolve()],
            f"{folder} is a run's own report; choose another --output",
        )
    labelled = _label_runs(runs)
    return write_page(Page(", ".join(labelled), labelled, list(labelled)), folder)


def write_page(page: Page, folder: Path) -> Path:
    """Writes `index.html`, with each picture and table in it and beside it. Returns its path."""
    for run in page.runs.values():
        require(
            run.results.is_file() and run.samples.is_file(),
            f"no scored run in {run.folder}: train there, or run bbjax eval first",
        )
    results = {label: run.read_results() for label, run in page.runs.items()}
    samples = {label: load_samples(page.runs[label].samples) for label in page.featured}
    groups = seeds.group_by_seed(results) if page.groups is None else page.groups
    opening = _drop_empty(_make_opening(results, groups))
    # Among seeds, bold type would only mark the luckiest.
    body = _drop_empty(_make_body(page, results, samples, marks_best=not groups))
    files = [
        file for name, section in (opening | body).items() for file in _name_files(name, section)
    ]
    prepare_folder(folder, files)

    labels_by_scope: dict[str, list[str]] = {}
    for label, own in results.items():
        labels_by_scope.setdefault(findings.describe_scope(own), []).append(label)
    declared = merge_declared(results)
    html = _TEMPLATES.get_template("page.html").render(
        title=page.title,
        introduction=findings.introduce(results),
        warnings=[*page.warnings, *_list_diagnoses(page.runs), *_list_warnings(results)],
        run_labels=[*results, *groups],
        scopes=labels_by_scope,
        credit=declared["credit"] if declared["published"] else "",
        opening=[_save_section(folder, name, section) for name, section in opening.items()],
        viewer=[_describe_for_viewer(label, own) for label, own in samples.items()],
        sections=[_save_section(folder, name, section) for name, section in body.items()],
    )
    write_text(folder / PAGE, html)
    return folder / PAGE


def render_summary(results: Results, samples: Samples) -> str:
    """Returns one run's scores and its animation as HTML, for a notebook."""
    runs = {results["name"]: results}
    coloured, _ = sections.colour_samples(samples)
    return _TEMPLATES.get_template("summary.html").render(
        introduction=findings.introduce(runs)[0],
        table=tables.build_headline_table(runs),
        scope=findings.describe_scope(results),
        animation=exports.encode_data_url("gif", pictures.encode_animation(coloured)),
    )


def _make_opening(results: Runs, groups: seeds.Groups) -> Sections:
    """Makes what stands above the viewer: any means over seeds, and then each run's scores."""
    if not groups:
        return {"scores": tables.build_headline_table(results)}
    scores = tables.build_headline_table(results, marks_best=False)._replace(
        title="Each run's scores"
    )
    return sections.make_seed_sections(groups) | {"scores": scores}


def _make_body(
    page: Page, results: Runs, samples: Mapping[str, Samples], marks_best: bool
) -> Sections:
    """Makes what follows the viewer."""
    featured = {label: results[label] for label in page.featured}
    logs = {label: page.runs[label].rows() for label in page.featured}
    body = dict(page.extra)
    body |= sections.make_object_sections(samples)
    body |= sections.make_curve_sections(featured, logs)
    body |= sections.make_video_sections(samples)
    body |= sections.make_state_sections(page.runs, results)
    body |= tables.build_declared_tables(results, marks_best)
    for number, (label, own) in enumerate(featured.items(), 1):
        for name, table in tables.build_lead_tables(label, own).items():
            body[f"{name}_run_{number}"] = table
    body["ensemble_scores"] = ensembles.build_ensemble_table(results)
    body["long_run_end"] = tables.build_long_run_table(results)
    body["runs"] = tables.build_runs_table(results)
    return body


def _drop_empty(found: Sections) -> Sections:
    return {name: one for name, one in found.items() if isinstance(one, Picture) or one.rows}


def _list_diagnoses(runs: Mapping[str, Run]) -> list[str]:
    """Returns what each model found wrong at the end of its training."""
    last_rows = ((label, row) for label, run in runs.items() for row in run.rows()[-1:])
    return [f"{label}: {row['diagnosis']}" for label, row in last_rows if "diagnosis" in row]


def _list_warnings(results: Runs) -> list[str]:
    warnings = [
        f"{label} is stuck on black frames: its scores are those of a blank frame."
        for label, own in results.items()
        if own["stuck_on_black"]
    ]
    behind = [label for label, own in results.items() if not findings.beats_persistence(own)]
    if behind:
        warnings.append(
            "One step ahead, a copy of the last frame does at least as well as "
            f"{', '.join(behind)}."
        )
    for label, own in results.items():
        if failures := findings.describe_failures(own):
            warnings.append(f"{label}: {failures}")
    if not _share_one_test(results.values()):
        warnings.append(
            "These runs were scored on different data or windows. "
            "The baselines are the first run's."
        )
    return warnings


def _share_one_test(runs: Collection[Results]) -> bool:
    """Returns whether all runs were scored on the same videos, by the same protocol."""
    have_fingerprints = all("data" in results for results in runs)
    tests = set()
    for results in runs:
        keys = results["config"]["data"]
        if have_fingerprints and keys["path"]:
            videos = results["data"]["fingerprint"]
        else:
            data = DataSettings.from_dict(keys)
            videos = dataclasses.replace(data, source=data.origin, **_NEUTRAL_DATA_KEYS)
        protocol = [results["protocol"][key] for key in _PROTOCOL_KEYS]
        tests.add(repr((videos, protocol)))
    return len(tests) == 1


def _name_files(name: str, section: Table | Picture) -> list[str]:
    if isinstance(section, Table):
        return [f"{name}.csv", f"{name}.tex"]
    if isinstance(section.content, Figure):
        return [f"{name}.png", f"{name}.pdf"]
    return [f"{name}.gif"]


def _save_section(folder: Path, name: str, section: Table | Picture) -> dict[str, Any]:
    """Writes a section's files, and returns what the template needs."""
    fields = section._asdict() | {"name": name}
    if isinstance(section, Table):
        exports.save_table(folder, name, section)
    elif isinstance(section.content, Figure):
        fields["sources"] = exports.save_figure(folder, name, section.content, section.by_panel)
    else:
        exports.save_bytes(folder / f"{name}.gif", section.content)
        fields["sources"] = [exports.encode_data_url("gif", section.content)]
    return fields


def _describe_for_viewer(label: str, samples: Samples) -> dict[str, Any]:
    coloured, error = sections.colour_samples(samples)
    videos, steps, height, width, _ = coloured.rollout.shape
    return {
        "label": label,
        "videos": videos,
        "context": coloured.context.shape[1],
        "steps": steps,
        "height": height,
        "width": width,
        "sheet": exports.encode_data_url("png", pictures.encode_viewer_sheet(coloured, error)),
    }


def _label_runs(runs: Sequence[Run]) -> dict[str, Run]:
    """Labels runs by their folders' names or, where two share one, by their paths."""
    names = [run.folder.resolve().name for run in runs]
    return {
        name if names.count(name) == 1 else str(run.folder): run
        for name, run in zip(names, runs, strict=True)
    }
