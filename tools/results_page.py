"""Makes docs/results.md, its curves and the README's table from the files in results/.

python -m tools.results_page
"""

import collections
import re
from pathlib import Path

import jinja2

from bbjax.datasets.balls.presentation import readout_table
from bbjax.datasets.balls.published import PUBLISHED, PUBLISHED_AT_30
from bbjax.files import read_json, write_text
from bbjax.report import colours, figures
from bbjax.report.cells import Table, number, with_error
from bbjax.report.tables import scope
from bbjax.studies import comparisons
from bbjax.studies.comparisons import Records
from bbjax.studies.plan import read_study
from tools import claims

ROOT = Path(__file__).parents[1]
RESULTS, PAGE, README = ROOT / "results", ROOT / "docs" / "results.md", ROOT / "README.md"
PAPERS_MODELS = ("convlstm", "seq2seq", "multi_decoder")
PUBLISHED_BY_NAME = {
    name.lower().replace("-", "_"): row for name, row in (PUBLISHED | PUBLISHED_AT_30).items()
}
SCORES = {
    f"{steps}-step {title}": (protocol, metric)
    for protocol, steps in (("one_step", 1), ("rollout", 20))
    for metric, title in (("mse", "MSE"), ("centroid_distance", "centroid"))
}


def single_runs(*names: str) -> Records:
    return {name: read_json(RESULTS / f"{name}.json") | {"arm": name} for name in names}


def study_records(study: str, folder: str = "") -> Records:
    """The runs that are there, in the study's order."""
    paths = {
        r.name: RESULTS / (folder or study) / f"{r.name}.json" for r in read_study(study, {})[1]
    }
    return {name: read_json(path) for name, path in paths.items() if path.exists()}


def markdown(table: Table) -> str:
    rows = [table.header, ["---"] * len(table.header), *table.rows]
    lines = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"{lines}\n\n{table.note}".rstrip()


def score_table(records: Records) -> Table:
    rows = []
    for name, record in records.items():
        rows.append([f"`{name}`", *(with_error(record[p].get(m)) for p, m in SCORES.values())])
        if published := PUBLISHED_BY_NAME.get(name):
            rows.append(["*published*", *(f"*{number(v)}*" if v else "" for v in published)])
    return Table("", ["", *SCORES], rows)


def readme_table() -> str:
    """Each measured figure, with the published one beside it."""
    rows = []
    for name, record in single_runs(*PAPERS_MODELS, "steady").items():
        ours = [number(record[protocol][metric]["mean"]) for protocol, metric in SCORES.values()]
        theirs = [f" ({number(value)})" for value in PUBLISHED_BY_NAME.get(name, ())] or [""] * 4
        cells = [f"**{a}**{b}" for a, b in zip(ours, theirs, strict=True)]
        rows.append([f"`{name}`", f"{record['parameters']:,}", *cells])
    return markdown(Table("", ["ours (published)", "parameters", *SCORES], rows))


def readme() -> str:
    table = r"\| ours \(published\)(.*\n)(\|.*\n)*"
    return re.sub(table, lambda _: readme_table() + "\n", README.read_text(encoding="utf-8"))


def speed_table() -> str:
    """The benchmark's rows in float32, by model."""
    cells = collections.defaultdict(dict)
    for name, row in read_json(RESULTS / "benchmark.json")["rows"].items():
        model, task, precision = name.split()
        ours, *twins = (found["seconds"]["median"] for found in row["times"].values())
        if precision == "float32":
            cells[model][task] = f"{row['frames'] / ours:,.0f} ({min(twins) / ours:.2f})"
    rows = [[f"`{model}`", *by_task.values()] for model, by_task in cells.items()]
    note = "bbjax's frames a second, and in brackets its speed over that of the faster PyTorch."
    return markdown(Table("", ["model", *cells[model]], rows, note))


def waiting_table() -> str:
    rows = [[k, f"{v:.1f}"] for k, v in read_json(RESULTS / "waiting.json")["seconds"].items()]
    return markdown(Table("", ["in a new process", "seconds"], rows))


def provenance(records: Records) -> str:
    """Seeds, hardware and the scored videos, in a sentence."""
    runs = records.values()
    seeds = ", ".join(map(str, sorted({run["seed"] for run in runs})))
    hardware = " or ".join(dict.fromkeys(run["hardware"] for run in runs))
    scored = " or ".join(dict.fromkeys(scope(run).split(";")[0].rstrip(".") for run in runs))
    return f"Seed {seeds}; {hardware}; scored on {scored}."


def page() -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"markdown": markdown, "scores": score_table, "provenance": provenance}
    templates.filters["number"] = number
    equal = study_records("claims")
    verdicts = [list(verdict) for verdict in claims.verdicts(equal)]
    return templates.get_template("results.md.jinja").render(
        ours=single_runs(*PAPERS_MODELS),
        equal=equal,
        claims=Table("", ["the paper's claim", "here", "evidence"], verdicts, claims.RULE),
        starts=study_records("starts"),
        dense=study_records("paper:cpu", "paper"),
        hidden=study_records("hidden_states:cpu", "hidden_states"),
        comparisons=comparisons,
        readout_table=readout_table,
    )


def save_curves() -> None:
    runs = single_runs(*PAPERS_MODELS)
    styles = colours.by_model({name: name for name in runs})
    figures.error_by_step(runs, styles).savefig(RESULTS / "curves.png", dpi=100)


if __name__ == "__main__":
    write_text(PAGE, page())
    write_text(README, readme())
    save_curves()
