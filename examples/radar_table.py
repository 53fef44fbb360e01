"""Scores `nowcast` beside pysteps on real radar, and prints the tables of docs/flow.md.

    pip install '.[radar]'
    python -c "import pysteps; pysteps.datasets.download_pysteps_data('pysteps_data')"
    python examples/radar_table.py pysteps_data --output=results/radar.json

The data is MeteoSwiss's, the Finnish Meteorological Institute's and the Australian Bureau of
Meteorology's. It states no licence, so neither it nor the weights that this fine-tunes are kept.
"""

import argparse
import contextlib
import functools
import io
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import bbjax
from bbjax.metrics.ensembles import crps_sums
from bbjax.metrics.fields import csi_sums, error_sums
from bbjax.nn.machine import hardware

STARTS, MINUTES, MEMBERS, DRY_DECIBELS = (9, 18, 27), (30, 60), 8, -15.0
Method = Callable[[np.ndarray, int], np.ndarray]  # Past `[T, H, W]` in mm/h, to the next steps.


class Event(NamedTuple):
    files: str
    corner: tuple[int, int]
    use: str
    step_minutes: int = 5


EVENTS = {
    "mch 20150515": Event("mch/20150515/*.gif", (64, 99), "tuning"),
    "fmi 20170509": Event("fmi/pgm/20170509/*.gz", (480, 192), "tuning"),
    "mch 20170131": Event("mch/20170131/*.gif", (64, 99), "test"),
    "fmi 20160928": Event("fmi/pgm/20160928/*.gz", (528, 64), "test"),
    "bom 20180616": Event("bom/**/*.nc", (0, 0), "test", 6),
}


def read_event(root: Path, event: Event) -> np.ndarray:
    """`[T, H, W]` in mm/h, over the radars' whole reach, as means of 2 x 2 pixels."""
    from pysteps import io as readers
    from pysteps.utils import to_rainrate

    read = {
        "mch": functools.partial(readers.import_mch_gif, product="AQC", unit="mm", accutime=5.0),
        "fmi": functools.partial(readers.import_fmi_pgm, gzipped=True),
        "bom": readers.import_bom_rf3,
    }[event.files[:3]]
    files = sorted(root.glob(f"radar/{event.files}"))[:40]
    rates = np.stack([to_rainrate(*read(str(file))[::2])[0] for file in files])
    rates = rates[:, event.corner[0] % 2 :, event.corner[1] % 2 :]
    height, width = (side // 2 for side in rates.shape[1:])
    return rates[:, : 2 * height, : 2 * width].reshape(-1, height, 2, width, 2).mean((2, 4))


def by_pysteps(name: str, past: np.ndarray, steps: int) -> np.ndarray:
    """Motion comes from the last three frames in decibels. A missing forecast counts as no rain."""
    from pysteps import motion, nowcasts

    decibels = np.where(past[-3:] >= 0.1, 10 * np.log10(np.fmax(past[-3:], 0.1)), DRY_DECIBELS)
    cascade = {"precip_thr": -10.0, "n_cascade_levels": 6}
    ensemble = {"n_ens_members": MEMBERS, "kmperpixel": 2.0, "timestep": 5, "seed": 0}
    options = {"extrapolation": {}, "sprog": cascade, "steps": cascade | ensemble}[name]
    with contextlib.redirect_stdout(io.StringIO()):
        velocity = motion.get_method("LK")(decibels)
        if name == "extrapolation":
            return np.nan_to_num(
                nowcasts.get_method(name)(np.nan_to_num(past[-1]), velocity, steps)
            )
        future = nowcasts.get_method(name)(decibels, velocity, steps, **options)
    return np.where(future >= -10, 10 ** (future / 10), 0)


def by_model(model: Any, past: np.ndarray, steps: int, samples: int | None = None) -> np.ndarray:
    future = model.forecast(past[None, -4:, :, :, None], steps, samples=samples)
    return np.nan_to_num(future[..., 0, :, :, :, 0])


def scores(method: Method, rain: np.ndarray, event: Event) -> dict[str, dict[str, float]]:
    """Sums are pooled over the starts before dividing, and only observed pixels count."""
    leads = np.array(MINUTES) // event.step_minutes
    futures = [method(rain[: start + 1], int(leads[-1]))[..., leads - 1, :, :] for start in STARTS]
    future, truth = np.stack(futures, -4), np.stack([rain[start + leads] for start in STARTS])
    if future.ndim == 5:
        sums = {"crps": crps_sums(future, truth)}
    else:
        sums = error_sums(future, truth) | {"csi": csi_sums(future, truth, 1.0)}
    return {
        str(minutes): {
            name: float(np.divide(*values[:, n].sum(0))) for name, values in sums.items()
        }
        for n, minutes in enumerate(MINUTES)
    }


def fine_tuned(model: str, rain: np.ndarray) -> Any:
    """On an event's first 30 frames. The last ten are the shortest splits that can be held out."""
    keys = {"train.init_from": model, "train.select": "last", "eval.horizon": 1, "eval.samples": 0}
    keys |= {"data.layout": "THW", "data.test_share": 0.1}
    with tempfile.TemporaryDirectory() as folder:
        return bbjax.train("nowcast:tune", folder, data=rain, overrides=keys, report=False).model


def measure(root: Path, name: str) -> dict[str, Any]:
    model, tuned, found = bbjax.load(name), {}, {}
    for label, event in EVENTS.items():
        whole, (top, left) = read_event(root, event), np.array(event.corner) // 2
        methods: dict[str, Method] = {
            "last frame": lambda past, steps: np.nan_to_num(past[-1:]).repeat(steps, 0),
            "extrapolation": functools.partial(by_pysteps, "extrapolation"),
            "S-PROG": functools.partial(by_pysteps, "sprog"),
            "nowcast": functools.partial(by_model, model),
            "STEPS": functools.partial(by_pysteps, "steps"),
            "nowcast's members": functools.partial(by_model, model, samples=MEMBERS),
        }
        if event.use == "tuning":
            tuned[label[:3]] = fine_tuned(name, whole)
        elif label[:3] in tuned:
            methods["fine-tuned"] = functools.partial(by_model, tuned[label[:3]])
        rain = whole[:, top : top + 256, left : left + 256]
        found[label] = {"use": event.use} | {k: scores(f, rain, event) for k, f in methods.items()}
    return {"hardware": hardware(), "seed": 0, "events": found}


def table(results: dict[str, Any], methods: tuple[str, ...], measures: tuple[str, ...]) -> str:
    rows = [["event", "minutes", *methods], ["---"] * (len(methods) + 2)]
    for label, found in results["events"].items():
        for minutes in map(str, MINUTES):
            cells = [
                " / ".join(f"{found[method][minutes][m]:.3f}" for m in measures if method in found)
                for method in methods
            ]
            rows.append([f"{label} ({found['use']})", minutes, *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def tables(results: dict[str, Any]) -> tuple[str, str]:
    single = ("last frame", "extrapolation", "S-PROG", "nowcast", "fine-tuned")
    ensembles = ("STEPS", "nowcast's members")
    return table(results, single, ("mse", "csi")), table(results, ensembles, ("crps",))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Scores nowcast beside pysteps on real radar.")
    parser.add_argument("data", type=Path, help="a copy of pysteps-data")
    parser.add_argument("--model", default="nowcast")
    parser.add_argument("--output", type=Path, help="also keep the scores in this JSON file")
    flags = parser.parse_args()
    measured = measure(flags.data, flags.model)
    if flags.output:
        flags.output.write_text(json.dumps(measured, indent=1) + "\n")
    print(*tables(measured), sep="\n\n")
