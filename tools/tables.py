"""Prints the tables of docs/flow.md and docs/ensembles.md from the files in results/.

python -m tools.tables
"""

from bbjax.files import read_json
from bbjax.report.cells import Table, number, with_error
from examples import radar_table
from tools.results_page import RESULTS, markdown


def footage_table() -> str:
    rows = []
    for clip in ("bikes", "carphone"):
        found = read_json(RESULTS / "footage" / f"{clip}.json")
        rivals = (found["baselines"]["last_frame"], found["baselines"]["optical_flow"], found)
        for step in (1, 5):
            cells = [
                "{:.5f} / {:.3f}".format(
                    *(scores["rollout"][m]["by_step"][step - 1] for m in ("mse_per_pixel", "ssim"))
                )
                for scores in rivals
            ]
            rows.append([f"`{clip}`", str(step), *cells])
    return markdown(Table("", ["clip", "step", "last frame", "optical flow", "`flow`"], rows))


def ensemble_table() -> str:
    ours, steady = (read_json(RESULTS / f"{name}.json") for name in ("steady_ensemble", "steady"))
    scores, single = ours["ensemble"]["scores"]["pixels"], steady["rollout"]
    crps, mae = scores["crps"]["mean"], single["mae"]["mean"]
    right = ours["ensemble"]["by_member"]["right_count"]["mean"]
    errors = {
        "a member": "member",
        "the mean": "mean",
        "the best member (optimistic)": "best_member",
    }
    rows = [
        ["fair CRPS, for each pixel", number(crps), number(mae)],
        ["the same, over `steady`'s", f"{crps / mae:.2f}", "1"],
        ["spread over error", with_error(scores["spread_over_error"]), ""],
        *(
            [
                f"MSE of {words}",
                number(900 * scores[f"mse_of_{key}"]["mean"]),
                number(single["mse"]["mean"]),
            ]
            for words, key in errors.items()
        ),
        ["frames with three balls, in the worst member", f"{min(right):.1%}", ""],
    ]
    return markdown(Table("", ["over 20 steps", "`steady_ensemble`", "`steady`"], rows))


def tables() -> dict[str, list[str]]:
    single, members = radar_table.tables(read_json(RESULTS / "radar.json"))
    return {"flow.md": [single, footage_table()], "ensembles.md": [ensemble_table(), members]}


if __name__ == "__main__":
    print(*(table for page in tables().values() for table in page), sep="\n\n")
