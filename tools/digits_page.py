"""Prints the tables of docs/digits.md, and draws its plot, from the files in results/.

python -m tools.digits_page
"""

from matplotlib.figure import Figure

from bbjax.datasets.digits.presentation import PUBLISHED
from bbjax.files import read_json
from bbjax.report.cells import Table, number, with_error
from bbjax.studies.comparisons import Records, time_figure
from tools.results_page import PUBLISHED_BY_NAME, RESULTS, markdown, study_records

_MSE = {"balls": "mse", "digits": "mse_per_frame"}
_METRICS = ("mse_per_frame", "mae_per_frame", "ssim_range_2")


def contest() -> dict[str, Records]:
    """By world, and then by model."""
    found: dict[str, dict] = {"balls": {}, "digits": {}}
    for name, record in study_records("contest").items():
        model, _, world = name.partition("-")
        found[world][model] = record
    return found


def trials() -> dict[tuple[str, str], dict[str, float]]:
    """Validation rollout errors, by world and model, and then by trial."""
    found: dict[tuple[str, str], dict[str, float]] = {}
    for name, record in study_records("contest:tuning", "contest").items():
        model, world, trial = name.split("-")
        found.setdefault((world, model), {})[trial] = record["rollout"][_MSE[world]]["mean"]
    return found


def chosen(errors: dict[str, float]) -> str:
    """The best trial; or the larger model if it is within 5%, since it gains more from time."""
    best = min(errors, key=errors.__getitem__)
    return "larger" if errors["larger"] <= 1.05 * errors[best] else best


def shipped_table() -> str:
    ours = read_json(RESULTS / "digits.json")

    def cells(scores: dict) -> list[str]:
        mse, mae, ssim = (scores["rollout"][metric] for metric in _METRICS)
        return [with_error(mse), with_error(mae), f"{ssim['mean']:.4f}"]

    rows = [["`digits`", f"{ours['parameters'] / 1e6:.1f}", *cells(ours)]]
    rows += [
        [name.replace("_", " "), "", *cells(ours["baselines"][name])]
        for name in ("last_frame", "mean_frame")
    ]
    rows += [
        [f"*{name}, published*", f"*{size / 1e6:.1f}*", f"*{mse:.2f}*", f"*{mae:.2f}*", f"*{ssim}*"]
        for name, (size, mse, mae, ssim) in PUBLISHED.items()
    ]
    return markdown(Table("", ["over 10 steps", "parameters, M", "MSE", "MAE", "SSIM"], rows))


def contest_table() -> str:
    worlds, rows = contest(), []
    published = {
        ("seq2seq", "balls"): PUBLISHED_BY_NAME["seq2seq"][2],
        ("simvp", "digits"): PUBLISHED["SimVP-gSTA"][1],
        ("predrnn", "digits"): PUBLISHED["PredRNN"][1],
    }
    for world, metric in _MSE.items():
        for model, run in worlds[world].items():
            theirs = published.get((model, world))
            budget = (
                f"{run['parameters']:,}",
                f"{run['steps']:,}",
                f"{run['wall_seconds'] / 60:.1f}",
            )
            scores = (with_error(run[protocol][metric]) for protocol in ("one_step", "rollout"))
            rows.append([world, f"`{model}`", *budget, *scores, f"*{theirs}*" if theirs else ""])
        blind = run["baselines"]["mean_frame"]
        scores = (number(blind[protocol][metric]["mean"]) for protocol in ("one_step", "rollout"))
        rows.append([world, "mean frame", "", "", "", *scores, ""])
    header = ["world", "model", "parameters", "steps", "minutes", "1-step MSE", "rollout MSE"]
    return markdown(Table("", [*header, "published, full size"], rows))


def tuning_table() -> str:
    rows = []
    for (world, model), errors in trials().items():
        cells = (f"**{v:.1f}**" if k == chosen(errors) else f"{v:.1f}" for k, v in errors.items())
        rows.append([world, f"`{model}`", *cells])
    return markdown(Table("", ["world", "model", *errors], rows))


def contest_figure() -> Figure:
    worlds = contest()
    figure = time_figure({"balls, 20 steps": worlds["balls"], "digits, 10 steps": worlds["digits"]})
    marks = (
        {"seq2seq": PUBLISHED_BY_NAME["seq2seq"][2]},
        {name: PUBLISHED[name][1] for name in ("ConvLSTM", "PredRNN")},
    )
    for panel, published in zip(figure.axes, marks, strict=True):
        for name, value in published.items():
            panel.axhline(value, color="0.45", ls="--", lw=1)
            place = {"transform": panel.get_yaxis_transform(), "va": "top"}
            label = f"{name}, published (test)"
            panel.text(0.02, 0.98 * value, label, size=8, color="0.3", **place)
        panel.margins(y=0.1)
    return figure


def tables() -> list[str]:
    return [shipped_table(), contest_table(), tuning_table()]


if __name__ == "__main__":
    print(*tables(), sep="\n\n")
    contest_figure().savefig(RESULTS / "contest.png", dpi=100)
