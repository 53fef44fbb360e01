"""What results say in words: what was scored, and what went wrong."""

from bbjax.report.tables import Results, figure_at

BEHIND_PERSISTENCE = "One step ahead, the model is no better than a copy of the last frame."
_PARTS = {
    "one_step": "one step ahead",
    "rollout": "in the rollout",
    "ensemble": "in the ensemble",
    "long_run": "in the long run",
}


def scope(results: Results) -> str:
    """What was scored, in a sentence."""
    p, noun = results["protocol"], results["declared"]["noun"]
    context = f"{p['context']} frame{'s' * (p['context'] > 1)} of context"
    windows = f", one in {p['window_stride']} of the one-step windows"
    windows = windows if p["window_stride"] > 1 else ", every one-step window"
    noun, windows = ("starts", "") if p["overlap"] > 1 else (noun, windows)
    return (
        f"{p['videos']} of {p['videos_in_split']} {p['split']} {noun}, {context}{windows}"
        + ("." if p["full"] else "; `bbjax eval --full` scores all.")
        + f" {p['left_out']:,} frames that the model has trained on are left out."
        * bool(p["left_out"])
    )


def failures(results: Results) -> str:
    """A sentence on the forecasts that diverged; empty if none did."""
    found = []
    for part, words in _PARTS.items():
        if count := results.get(part, {}).get("failed_videos"):
            step = part != "one_step" and results[part].get("first_failed_step")
            found.append(f"{count} {words}" + f" (from step {step})" * bool(step))
    what = f"{results['declared']['noun'].capitalize()} on which it diverges or predicts NaN"
    return f"{what}: {', '.join(found)}. Means over them have no value." if found else ""


def beats_persistence(results: Results) -> bool:
    """False for a model that is stuck in any way: on black, the mean frame or grey shapes."""
    for name in results["declared"]["headline"]:
        rows = results, results["baselines"]["last_frame"]
        ours, copied = (figure_at(row, ("one_step", name, "mean")) for row in rows)
        if copied is not None:
            return ours is not None and ours < copied
    return True
