"""Scores bundled models on the suite into `results/suite`, and makes the docs' tables of them.

python -m tools.suite_table steady steady_worlds
"""

import argparse
from collections.abc import Mapping
from typing import Any

import bbjax
from bbjax.files import read_json, to_json, write_text
from bbjax.report.cells import Table, number, with_error
from tools.results_page import RESULTS, markdown

MODELS = ("steady", "steady_ensemble", "steady_worlds")
_KEPT = ("mse", "position_error", "came_out")


def _record(results: Mapping[str, Any]) -> dict[str, Any]:
    def kept(scores: Mapping[str, Any]) -> dict[str, Any]:
        found = ((name, scores["rollout"].get(name, {})) for name in _KEPT)
        return {n: {k: v for k, v in s.items() if "by_step" not in k} for n, s in found if s}

    rows = {"model": results, "oracle": results["oracle"], **results["baselines"]}
    about = {key: results.get(key) for key in ("long_run", "seed", "scored_on", "data")}
    return {
        "videos": results["protocol"]["videos"],
        **{k: kept(v) for k, v in rows.items()},
    } | about


def _long(test: Mapping[str, Any], who: str, measure: str) -> float:
    return float(test["long_run"][who][measure]["mean"][-1])


def suite_table() -> str:
    found = {name: read_json(RESULTS / "suite" / f"{name}.json") for name in MODELS}
    tests, yardsticks = found[MODELS[-1]], ("oracle", "last_frame", "mean_frame", "blank")

    def scores(name: str, measure: str) -> list[str]:
        rows = [*(found[m][name]["model"] for m in MODELS), *(tests[name][y] for y in yardsticks)]
        return [with_error(row[measure]) for row in rows[:4]] + [
            number(row[measure]["mean"]) for row in rows[4:]
        ]

    rows = [[f"`{name}`", "20-step MSE", *scores(name, "mse")] for name in tests]
    rows.append(["`curtain`", "came out", *scores("curtain", "came_out")])
    for name in (name for name, test in tests.items() if test["long_run"]):
        counts = [f"{_long(found[m][name], 'model', 'right_count'):.0%}" for m in MODELS]
        rows.append([f"`{name}`", "right count at 1,000", *counts, *[""] * len(yardsticks)])
    header = ["test", "", *(f"`{m}`" for m in MODELS), *(y.replace("_", " ") for y in yardsticks)]
    return markdown(Table("", header, rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="none only prints the table")
    names = parser.parse_args().models
    for name in names:
        tests = bbjax.suite(name).items()
        lines = (f" {to_json(test)}: {to_json(_record(found), None)}" for test, found in tests)
        write_text(RESULTS / "suite" / f"{name}.json", "{\n" + ",\n".join(lines) + "\n}\n")
    if not names:
        print(suite_table())


if __name__ == "__main__":
    main()
