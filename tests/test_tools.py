"""What writes the manual's tables."""

import numpy as np
import pytest

from bbjax.files import read_json
from benchmarks import thunks
from tests.helpers import results
from tools import claims, keep, tables


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_the_manuals_tables_are_what_the_results_give(page):
    assert tables.refreshed(page) == page.read_text(encoding="utf-8")


def test_a_kept_run_has_every_mean_and_only_the_drawn_curves(tiny_run, tmp_path):
    keep.keep_run(tiny_run, "a", tmp_path)
    kept, whole = read_json(tmp_path / "a.json")["rollout"], results(tiny_run)["rollout"]
    assert kept["mse"] == whole["mse"] and kept["mae"]["mean"] == whole["mae"]["mean"]
    assert "by_step" in whole["mae"].keys() - kept["mae"].keys()


def test_a_claim_needs_a_clear_difference():
    seeds = np.array([-1.0, 0, 1])
    found = [claims.lower(seeds, seeds + gap) for gap in (3, -3, 2)]  # t = 2.78 needs 2.27.
    assert found == [claims.HELD, claims.FAILED, claims.UNSETTLED]
    found = [claims.varies_more(seeds * scale, seeds) for scale in (7, 1 / 7, 6)]  # F = 39.
    assert found == [claims.HELD, claims.FAILED, claims.UNSETTLED]


def test_each_claim_compares_its_own_pair_of_experiments():
    def runs(name, one_step, mse, centroid):
        for seed in range(3):
            rollout = {"mse": {"mean": mse + seed}, "centroid_distance": {"mean": centroid + seed}}
            scores = {"one_step": {"mse": {"mean": one_step + seed / 9}}, "rollout": rollout}
            yield f"{name}-seed{seed}", scores

    experiments = [
        ("convlstm", 1, 90, 20),
        ("blind", 2, 30, 50),
        ("forced", 2, 60, 50),
        ("curriculum", 2, 10, 90),
    ]
    found = claims.verdicts(dict(run for one in experiments for run in runs(*one)))
    marks = {claims.HELD: "+", claims.FAILED: "-", claims.UNSETTLED: "?"}
    assert "".join(marks[v] for _, by in found for v in by.values()) == "++--++?-+?"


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
