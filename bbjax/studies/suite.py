"""One model's results on the suite's tests, as a table."""

from bbjax.report.cells import Table, number, with_error
from bbjax.report.tables import Results, Runs, figure_at


def suite_table(by_test: Runs) -> Table:
    def row(found: Results) -> list[str]:
        scored = found, found.get("oracle"), found["baselines"]["last_frame"]
        counts = figure_at(found, ("long_run", "model", "right_count", "mean")) or [None]
        errors = [with_error(figure_at(scores, ("rollout", "mse"))) for scores in scored]
        return [*errors, number(counts[-1]), with_error(found["rollout"].get("came_out"))]

    header = ["", "MSE", "oracle", "persistence", "right count", "came out"]
    note = (
        "MSE is the rollout's, in the paper's unit. The right count is the share of frames with it "
        "at the end of the long run."
    )
    return Table("The suite", header, [[name, *row(r)] for name, r in by_test.items()], note)
