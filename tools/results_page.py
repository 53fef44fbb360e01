"""Makes docs/results.md and its curves from the files in results/.

python -m benchmarks.results_page
"""

import collections
from pathlib import Path

import jinja2

from bbjax.files import read_json, write_text
from bbjax.report import colours, figures
from bbjax.report.layers import readout_table
from bbjax.report.tables import Table, number, scope, with_error
from bbjax.studies import comparisons
from bbjax.studies.comparisons import SCORES, Records
from bbjax.studies.plan import read_study
from bbjax.worlds.balls.published import PUBLISHED, PUBLISHED_AT_30
from benchmarks import claims

ROOT = Path(__file__).parents[1]
RESULTS, PAGE = ROOT / "results", ROOT / "docs" / "results.md"
STUDIES = ("paper", "sweep", "curriculum", "hidden_states")

_PUBLISHED = {
    name.lower().replace("-", "_"): row for name, row in (PUBLISHED | PUBLISHED_AT_30).items()
}


def study_records(study: str) -> tuple[Records, list[str]]:
    """The runs that are there, in the study's order, and the names of those that are not."""
    found = {path.stem: read_json(path) for path in (RESULTS / study).glob("*.json")}
    variants = {record["study"] for record in found.values()} or {f"{study}:cpu"}
    names = dict.fromkeys(run.name for spec in sorted(variants) for run in read_study(spec, {})[1])
    return {n: found[n] for n in names if n in found}, [n for n in names if n not in found]


def markdown(table: Table) -> str:
    rows = [table.header, ["---"] * len(table.header), *table.rows]
    lines = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"{lines}\n\n{table.note}".rstrip()


def score_table(records: Records) -> Table:
    rows = []
    for name, record in records.items():
        rows.append([f"`{name}`", *(with_error(record[p].get(m)) for p, m in SCORES.values())])
        if name in _PUBLISHED:
            rows.append(["*published*", *(f"*{number(v)}*" if v else "" for v in _PUBLISHED[name])])
    return Table("", ["", *(head.replace("rollout", "20-step") for head in SCORES)], rows)


def provenance(records: Records) -> str:
    """Seeds, hardware and the scored videos, with the runs that share each."""
    groups = collections.defaultdict(list)
    for name, record in records.items():
        groups[record["hardware"], scope(record).split(";")[0].rstrip(".")].append(name)
    lines = []
    for (hardware, scored), names in groups.items():
        seeds = sorted({records[name]["seed"] for name in names})
        who = "All runs" if len(groups) == 1 else ", ".join(f"`{name}`" for name in names)
        lines.append(f"- {who}: seed {', '.join(map(str, seeds))}; {hardware}; scored on {scored}.")
    return "\n".join(lines)


def page() -> str:
    studies = {study: study_records(study) for study in STUDIES}
    records = {study: found for study, (found, _) in studies.items()}
    earlier = ("steady", "rtrbm", "dtsbn", "pgn")
    others = {name: read_json(RESULTS / f"{name}.json") | {"arm": name} for name in earlier}
    verdicts = [list(v) for v in claims.verdicts(records["paper"], records["curriculum"])]
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"markdown": markdown, "scores": score_table, "provenance": provenance}
    return templates.get_template("results.md.jinja").render(
        **records,
        others=others,
        missing={study: names for study, (_, names) in studies.items() if names},
        claims=Table("", ["the paper's claim", "here", "evidence"], verdicts, claims.RULES),
        comparisons=comparisons,
        readout_table=readout_table,
    )


def save_curves() -> None:
    def by_step(records: Records) -> figures.Figure:
        styles = colours.by_model({name: record["name"] for name, record in records.items()})
        return figures.error_by_step(records, styles)

    makers = {
        "paper": by_step,
        "sweep": comparisons.group_figure,
        "curriculum": comparisons.seed_figure,
    }
    for study, make in makers.items():
        if records := study_records(study)[0]:
            make(records).savefig(RESULTS / study / "curves.png", dpi=100)


if __name__ == "__main__":
    write_text(PAGE, page())
    save_curves()
