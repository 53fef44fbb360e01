"""What writes the docs' tables."""

import numpy as np

from bbjax.files import read_json
from benchmarks import speed
from tools import claims, results_page


def test_the_results_page_is_what_the_results_give():
    assert results_page.PAGE.read_text(encoding="utf-8") == results_page.page()


def test_the_speed_table_is_what_the_benchmark_gave():
    table = speed.table(read_json(results_page.RESULTS / "benchmark.json"))
    page = (results_page.ROOT / "docs" / "performance.md").read_text(encoding="utf-8")
    assert results_page.markdown(table) in page


def test_a_claim_needs_a_clear_difference():
    def run(mean, error):
        return {"rollout": {"mse": {"mean": mean, "standard_error": error}}}

    pairs = [((10, 1), (20, 1)), ((20, 1), (10, 1)), ((10, 4), (20, 4)), ((18, 0), (20, 0))]
    found = [claims.lower(run(*a), run(*b), "rollout") for a, b in pairs]
    assert found == [claims.HELD, claims.FAILED, claims.UNSETTLED, claims.UNSETTLED]
    seeds = np.array([-1.0, 0, 1])
    found = [claims.no_better(seeds + gap, seeds) for gap in (3, -3, 2)]  # t = 2.78 needs 2.27.
    assert found == [claims.HELD, claims.FAILED, claims.UNSETTLED]
    found = [claims.varies_more(seeds * scale, seeds) for scale in (7, 1 / 7, 6)]  # F = 39.
    assert found == [claims.HELD, claims.FAILED, claims.UNSETTLED]


def test_each_claim_compares_its_own_pair_of_runs():
    def run(one_step, rollout):
        scores = {"one_step": one_step, "rollout": rollout}
        return {key: {"mse": {"mean": mean, "standard_error": 0}} for key, mean in scores.items()}

    paper = {"lstm": run(111, 111), "convlstm": run(0.6, 96), "seq2seq": run(1.3, 27)}
    assert [v.verdict for v in claims.verdicts(paper, {})] == [claims.HELD] * 2
    paper |= {"multi_decoder": run(4.6, 10), "lstm_slow": run(2, 111)}
    found = [v.verdict for v in claims.verdicts(paper, {})]
    assert found == [claims.FAILED, claims.HELD, claims.FAILED]
