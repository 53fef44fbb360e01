"""Runs the code in the guides, with smaller numbers."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from PIL import Image

from bbjax.api.configs import bundled_configs, load_settings
from bbjax.datasets.io.reader import read_videos
from bbjax.datasets.io.writer import Piece, write_videos
from bbjax.main import parse
from tests.helpers import ROOT, drifting, flags, results

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def follow(guide, cli, smaller, report=True):
    page = ROOT / "docs" / guide
    for code in blocks(page, "python"):
        Path(code.splitlines()[0].removeprefix("# ")).write_text(code, encoding="utf-8")
    warnings = ""
    for program, *words in commands(page):
        words = [part for word in words for part in smaller.get(word, word).split()]
        if program == "bbjax":
            warnings += cli(*words, report=report).err
        else:
            subprocess.run([sys.executable, *words], check=True)
    return warnings


def test_from_digits_to_a_forecast(cli):
    brief = flags(
        train={"steps": 30, "batch_size": 4, "validation_videos": 4},
        eval={"videos": 4, "long_videos": 0},
    )
    warnings = follow("your-videos.md", cli, {"--config.train.steps=3000": " ".join(brief)})
    scores = results(Path("runs/digits"))
    last_frame = scores["baselines"]["last_frame"]
    assert scores["one_step"]["mse"]["mean"] < last_frame["one_step"]["mse"]["mean"]
    page = Path("runs/digits/report/index.html").read_text(encoding="utf-8")
    assert "copy of the last frame" not in warnings + page and "ConvLSTM (published)" in page
    with Image.open("next.gif") as future:
        assert future.n_frames == 10


def test_from_radar_files_to_a_netcdf_forecast(cli):
    brief = ["steps=2", "optimizer=adam", "batch_size=1"]
    smaller = {
        "--config=nowcast:tune": "--config=nowcast:tune --config.train."
        + " --config.train.".join(brief)
    }
    smaller["--workdir=runs/radar"] = "--workdir=runs/radar --config.eval.samples=0"
    follow("radar.md", cli, {"192": "32"} | smaller, report=False)
    best, members = (xr.load_dataset(name).rain for name in ("next.nc", "members.nc"))
    assert best.units == "mm/h" and best.time[-1] == np.datetime64("2026-06-01T16:55")
    assert members.dims == ("member", "time", "y", "x") and members.std("member").mean() > 0.01
    scores = results(Path("runs/radar"))
    ours, still = (s["rollout"]["rain mae"] for s in (scores, scores["baselines"]["last_frame"]))
    assert ours["mean"] < still["mean"]


def test_from_a_movie_to_a_forecast_movie(cli):
    frames = drifting(1, 72, 32, 64, 3) / 255
    write_videos(Path("street.mp4"), frames.shape, [Piece(0, 0, frames)])
    smaller = {"--config=flow:quick": "--config=flow:smoke"}
    smaller["--config.data.resize=136,320"] = "--config.data.resize=16,32"
    follow("footage.md", cli, smaller, report=False)
    scores = results(Path("runs/street"))
    still = scores["baselines"]["last_frame"]["one_step"]["mse"]["mean"]
    assert scores["one_step"]["mse"]["mean"] < 0.9 * still
    assert read_videos("next.mp4").read().shape == (1, 10, 16, 32, 3)


def test_a_model_in_one_file_and_one_config(cli):
    config = "--config=two_frames_config.py"
    follow("add-a-model.md", cli, {f"{config}:quick": f"{config}:smoke"}, report=False)
    scores = json.loads(Path("runs/two_frames/results-balls=2.json").read_text())
    assert scores["parameters"] == (25 * 2 + 1) * 16 + (9 * 16 + 1) * 16 + 17


def test_a_world_and_a_metric_from_outside(cli):
    config = "--config=stripes_config.py"
    follow("add-a-world.md", cli, {f"{config}:quick": f"{config}:smoke"})
    scores = results(Path("runs/stripes"))
    assert scores["oracle"]["rollout"]["mse"]["mean"] < 1e-3
    blank = scores["baselines"]["blank"]["rollout"]
    assert blank["contrast_lost"]["mean"] == pytest.approx(8**-0.5, abs=0.01)
    assert blank["worst_pixel"]["mean"] == pytest.approx(1, abs=0.1)
    page = Path("runs/stripes/report/index.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("20-step contrast lost", "1-step worst pixel", "oracle"))
    assert "ball" not in re.sub(r'"data:.*?"', "", page)
    faster = json.loads(Path("runs/stripes/results-shift=2.json").read_text())
    copied = [found["baselines"]["last_frame"]["one_step"]["mse"] for found in (scores, faster)]
    assert copied[1]["mean"] > 2 * copied[0]["mean"]
    assert faster["oracle"]["rollout"]["mse"]["mean"] < 1e-3


def test_the_example_trains_scores_and_compares(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STEPS", "100")
    names = runpy.run_path(str(ROOT / "examples/compare_models.py"), run_name="__main__")
    trained, plain = (r["rollout"]["mse"]["mean"] for r in (names["run"].results, names["plain"]))
    assert trained < plain
    assert "carry_on" in Path("report/index.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for program, *words in commands(page):
        flags = parse(words) if program == "bbjax" else None
        if flags and flags.command == "train" and ".py" not in flags.config:
            load_settings(flags.config, flags.overrides)
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists(), link


def test_every_config_key_is_documented():
    text = (ROOT / "docs" / "configs.md").read_text(encoding="utf-8")
    settings = [
        *map(load_settings, bundled_configs()),
        load_settings("steady", {"data.source": "mixed"}),
    ]
    keys = {key for one in settings for key in one.flat()}
    assert [key for key in keys if f"`{key}`" not in text] == []


def test_the_readmes_python_prints_about_steadys_error(capsys):
    exec(blocks(ROOT / "README.md", "python")[0])
    assert 1 < float(capsys.readouterr().out) < 12
