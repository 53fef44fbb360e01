"""What writes the docs' tables."""

import numpy as np

from bbjax.files import read_json
from benchmarks import launches, speed, thunks
from tools import claims, digits_page, results_page, suite_table, tables


def test_the_docs_tables_are_what_the_results_give():
    assert results_page.PAGE.read_text(encoding="utf-8") == results_page.page()
    assert results_page.readme_table() in results_page.README.read_text(encoding="utf-8")
    page = (results_page.ROOT / "docs" / "performance.md").read_text(encoding="utf-8")
    assert results_page.speed_table() in page and results_page.waiting_table() in page
    compiled = launches.table(read_json(results_page.RESULTS / "launches.json"))
    assert results_page.markdown(compiled) in page


def test_the_tables_of_real_data_worlds_and_ensembles_are_too():
    others = {"suite.md": [suite_table.suite_table()], "digits.md": digits_page.tables()}
    for name, found in (tables.tables() | others).items():
        page = (results_page.ROOT / "docs" / name).read_text(encoding="utf-8")
        assert all(table in page for table in found), name


def test_the_benchmarks_own_table_has_its_ratios():
    row = speed.table(read_json(results_page.RESULTS / "benchmark.json")).rows[0]
    assert f"({row[6]})" in results_page.speed_table().splitlines()[2]


def test_a_claim_needs_a_clear_difference():
    seeds = np.array([-1.0, 0, 1])
    found = [claims.lower(seeds, seeds + gap) for gap in (3, -3, 2)]  # t = 2.78 needs 2.27.
    assert found == [claims.HELD, claims.FAILED, claims.UNSETTLED]
    found = [claims.varies_more(seeds * scale, seeds) for scale in (7, 1 / 7, 6)]  # F = 39.
    assert found == [claims.HELD, claims.FAILED, claims.UNSETTLED]


def test_each_claim_compares_its_own_pair_of_arms():
    def runs(arm, one_step, mse, centroid):
        for seed in range(3):
            rollout = {"mse": {"mean": mse + seed}, "centroid_distance": {"mean": centroid + seed}}
            scores = {"one_step": {"mse": {"mean": one_step + seed / 9}}, "rollout": rollout}
            yield f"{arm}{seed}", {"arm": arm, **scores}

    arms = [
        ("convlstm", 1, 90, 20),
        ("blind", 2, 30, 50),
        ("forced", 2, 60, 50),
        ("curriculum", 2, 10, 90),
    ]
    found = claims.verdicts(dict(run for arm in arms for run in runs(*arm)))
    marks = {claims.HELD: "+", claims.FAILED: "-", claims.UNSETTLED: "?"}
    assert "".join(marks[verdict.verdict] for verdict in found) == "++--++?-+?"


THUNKS = """
001: kWhile [source]
condition:
    002: kCustomKernel compare
  body:
    000: kCommandBuffer
        003: kCustomKernel add
        004: kDynamicSliceFusion
            005: kCopy
    006: kConvolution
007: kConditional
  false_branch:
    008: kCustomKernel a
    009: kCustomKernel b
  true_branch:
    010: kCopy
011: kWhile
condition:
    012: kCustomKernel compare
  body:
    013: kConvolution
"""
PROGRAM = """
%part (p: f32[]) -> f32[] {
  ROOT %p = f32[] parameter(0)
}
ENTRY %main (x: f32[]) -> f32[] {
  %a = f32[] while(%x), condition=%part, body=%part, backend_config={"known_trip_count":{"n":"4"}}
  %b = f32[] conditional(%x, %a, %a), branch_computations={%part, %part}
  ROOT %c = f32[] while(%b), condition=%part, body=%part
}
"""


def test_launches_count_a_graph_once_a_loop_by_its_turns_and_each_question_as_a_wait():
    found = thunks.counts(THUNKS, PROGRAM)
    assert found == {"launches": 4 * 2 + 3, "kernels": 4 * 3 + 3, "convolutions": 4 + 1, "waits": 2}
