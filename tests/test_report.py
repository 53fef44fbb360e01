import csv
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from bbjax.evaluation.samples import load_samples
from bbjax.report import colours
from bbjax.report.exports import as_csv, as_latex
from bbjax.report.tables import Table
from tests.helpers import HUNG_SECONDS

TABLE = Table(
    "T", ["", "MSE", "steps"], [["=a_b, 5% & \\x", "1.50 ± 0.16", "1,000"], ["c", "-", "-2"]]
)


def test_a_csv_has_plain_numbers_and_no_formula():
    assert list(csv.reader(io.StringIO(as_csv(TABLE)))) == [
        ["name", "MSE", "MSE ±", "steps"],
        ["'=a_b, 5% & \\x", "1.50", "0.16", "1000"],
        ["c", "", "", "-2"],
    ]


def test_latex_keeps_names_as_text():
    assert r"=a\_b, 5\% \& \textbackslash{}x & 1.50 $\pm$ 0.16 & 1,000 \\" in as_latex(TABLE)


def test_a_model_has_one_colour_whatever_stands_beside_it():
    alone = colours.by_model({"a": "seq2seq"})
    many = colours.by_model({"x": "mine", "b": "convlstm", "a": "seq2seq:quick", "c": "seq2seq"})
    assert many["a"] == alone["a"] and len({colour for colour, _ in many.values()}) == 4


# A frame gives the page any width, which a headless window does not.
SCRUB = """<iframe width="%d" src="index.html" onload="
  const page = this.contentDocument;
  const [video, step] = ['video', 'step'].map(id => page.getElementById(id));
  video.value = 2; step.value = 3; step.oninput();
  const reds = [...page.querySelectorAll('canvas')].map(c => [
    ...c.getContext('2d').getImageData(0, 0, c.width, c.height).data].filter((_, i) => !(i %% 4)));
  document.body.textContent = JSON.stringify([page.documentElement.scrollWidth, reds]);
"></iframe>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize("width", [360, 1280])
def test_the_viewer_shows_the_chosen_frame_in_a_browser(width, tiny_run, tmp_path):
    shutil.copy(tiny_run / "report" / "index.html", tmp_path)
    (tmp_path / "scrub.html").write_text(SCRUB % width)
    options = ["--headless", "--allow-file-access-from-files", "--dump-dom", "--no-first-run"]
    options += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    if os.geteuid() == 0:  # Chromium has no sandbox for root.
        options.append("--no-sandbox")
    command = [
        "chromium",
        *options,
        f"--user-data-dir={tmp_path}",
        (tmp_path / "scrub.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, timeout=HUNG_SECONDS).stdout
    used, (truth, predicted, error) = json.loads(re.search(r"<body>(.*)</body>", page)[1])
    samples = load_samples(tiny_run / "samples.npz")
    assert used <= width
    assert truth == samples.truth[2, 2].ravel().tolist()
    assert predicted == samples.rollout[2, 2].ravel().tolist()
    gap = (np.array(predicted) - truth) / 255
    np.testing.assert_allclose(error, 255 - np.abs(gap) * np.where(gap > 0, 42, 255), atol=1)
