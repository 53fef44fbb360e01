"""The wheel."""

import os
import subprocess
import sys

import numpy as np

from tests.helpers import ROOT


def test_the_wheel_works_from_an_empty_folder(tmp_path, balls):
    site, empty = tmp_path / "site", tmp_path / "empty"
    install = ["install", "-q", "--no-deps", "--no-build-isolation", "--no-index", "--target"]
    subprocess.run([sys.executable, "-m", "pip", *install, site, ROOT], check=True)
    empty.mkdir()
    np.save(empty / "clip.npy", balls.frames[0, :10])

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output(command, cwd=empty, env=environment, text=True)

    code = "import bbjax.api.configs as c, bbjax.report.page as p; print(c.CONFIG_DIR)"
    assert run(sys.executable, "-c", code).strip() == str(site / "bbjax" / "configs")
    for name in ("py.typed", "report/page.html", "report/summary.html", "configs/seq2seq.py"):
        assert (site / "bbjax" / name).is_file()
    run(site / "bin/bbjax", "predict", "--model=seq2seq", "--input=clip.npy", "--output=out.npy")
    assert np.square(np.load(empty / "out.npy")[0, 0] - balls.frames[0, 10]).mean() < 5e-3
