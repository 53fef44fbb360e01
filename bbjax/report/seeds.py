"""Sums up runs that differ only in their seed."""

import collections
import statistics
from collections.abc import Mapping, Sequence

from flax.traverse_util import flatten_dict

from bbjax.report import tables
from bbjax.report.cells import Table, mark_best, number
from bbjax.report.tables import Results, Runs
from bbjax.runs.folder import FITTED

Groups = Mapping[str, Sequence[Results]]

_NO_MATTER = ("seed", "data.cache_dir", "train.tensorboard", "train.log_every")


def by_seed(runs: Runs) -> Groups:
    """Runs of one config, with each seed once, under their labels; empty if none has a fellow."""
    groups: dict[str, dict[int, str]] = collections.defaultdict(dict)
    for label, results in runs.items():
        keys = flatten_dict(results["config"], sep=".")
        fitted = [f"train.{key}" for key in FITTED] if keys.get("train.minutes") else []
        same = sorted((k, repr(v)) for k, v in keys.items() if k not in (*_NO_MATTER, *fitted))
        seeds = groups[repr(same)]
        (groups[label] if results["seed"] in seeds else seeds)[results["seed"]] = label
    found = {", ".join(g.values()): [runs[label] for label in g.values()] for g in groups.values()}
    return found if len(found) < len(runs) else {}


def seed_table(groups: Groups) -> Table:
    def cell(group: Sequence[Results], keys: Sequence[str]) -> str:
        values = [tables.figure_at(results, (*keys, "mean")) for results in group]
        if None in values:
            return "-"
        spread = statistics.stdev(values) if len(values) > 1 else None
        return number(statistics.fmean(values), error=spread)

    firsts = {label: group[0] for label, group in groups.items()}
    columns = tables.headline_columns(firsts)
    rows = [
        [label, number(len(group), "d"), *(cell(group, keys) for keys in columns.values())]
        for label, group in groups.items()
    ]
    mark_best(rows, [0, *tables.directions(firsts, columns)])
    note = f"± is the standard deviation over seeds. {tables.declared_by(firsts)['note']}"
    return Table("Across seeds", ["", "seeds", *columns], rows, note)
