"""The GPU campaign, rehearsed where there is only JAX, Flax, Optax and Orbax."""

import importlib.metadata
import json
import os
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest
from packaging.requirements import Requirement

import bbjax
from bbjax.runs.predictor import Predictor
from launch import device_check
from tests.helpers import HUNG_SECONDS, ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the launch scripts are for Linux")


def needed_by(requirements):
    """The installed distributions that these bring with them."""
    found, left = {}, [Requirement(text) for text in requirements]
    while left:
        wanted = left.pop()
        key = wanted.name, frozenset(wanted.extras)
        if key not in found:
            found[key] = importlib.metadata.distribution(wanted.name)
            for further in map(Requirement, found[key].requires or ()):
                extras = ({"extra": extra} for extra in wanted.extras or [""])
                if not further.marker or any(map(further.marker.evaluate, extras)):
                    left.append(further)
    return found.values()


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """Runs a part with a Python that sees those four, and is given wheels."""
    folder = tmp_path_factory.mktemp("bare")
    wheels, python = folder / "wheels", folder / "python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", python], check=True)
    site = next(python.glob("lib/*/site-packages"))
    for installed in needed_by(["jax", "flax", "optax", "orbax-checkpoint"]):
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(installed.locate_file(top))
    wheels.mkdir()
    for name in {"ml_collections", "filelock", "tqdm", "scipy", "mlxtend"} - set(os.listdir(site)):
        with zipfile.ZipFile(wheels / f"{name}-0-py3-none-any.whl", "w") as wheel:
            for file in importlib.metadata.files(name):
                if file.suffix != ".pyc" and file.parts[0] != "..":
                    wheel.write(file.locate(), file)
    for absent in ("ml_collections", "natsort", "av", "tensorflow_datasets", "PIL"):
        assert not (site / absent).exists()
    given = {"PYTHON": str(python / "bin/python"), "WHEELS": str(wheels), "REHEARSE": "1"}

    def run(part, output, *configs, **changes):
        command = [ROOT / "launch/gpu_campaign.sh", part, output.name, *configs]
        options = {
            "env": os.environ | given | changes,
            "cwd": output.parent,
            "timeout": HUNG_SECONDS,
        }
        return subprocess.run(command, capture_output=True, text=True, **options)

    return run


def kept(done, output):
    assert done.returncode == 0, done.stdout + done.stderr
    assert [path.name for path in output.iterdir()] == ["rehearsal.tar.gz"]
    with tarfile.open(output / "rehearsal.tar.gz") as archive:
        return {m.name[2:]: archive.extractfile(m).read() for m in archive if m.isfile()}


def test_the_parts_that_measure_add_to_one_archive(bare, tmp_path):
    output = tmp_path / "kept here"
    for part in ("check", "benchmark", "alternatives"):
        files = kept(bare(part, output), output)
    rows = [
        list(json.loads(files[f"{p}.json"])["rows"]) for p in ("check", "benchmark", "alternatives")
    ]
    assert rows == [
        ["steady, shipped", "seq2seq:smoke, untrained"],
        ["seq2seq:smoke rollout_1 float32"],
        ["seq2seq:smoke train.graphs=True"],
    ]


def test_training_scores_exports_and_checks(bare, tmp_path):
    files = kept(bare("train", tmp_path / "out", "steady:smoke"), tmp_path / "out")
    (tmp_path / "weights.npz").write_bytes(files["steady-smoke.npz"])
    assert bbjax.load(tmp_path / "weights.npz").model.frame_shape == (12, 12, 1)
    assert json.loads(files["steady-smoke.json"])["steps"] == 12
    assert "steady-smoke, just trained" in json.loads(files["check.json"])["rows"]


def test_wheels_that_cannot_be_had_are_named(bare, tmp_path):
    done = bare("check", tmp_path / "out", WHEELS=str(tmp_path / "none"))  # This Python has no pip.
    assert done.returncode == 1 and "cannot fetch ml_collections" in done.stderr


def test_the_check_fails_if_the_default_precision_spoils_a_forecast(monkeypatch):
    def predict(self, context, horizon):
        return np.repeat(context[:, -1:], horizon, 1) * (0.5 if self.precision == "default" else 1)

    monkeypatch.setattr(Predictor, "predict", predict)
    with pytest.raises(SystemExit, match="disagrees with the CPU on steady"):
        device_check.require_agreement({"steady": device_check.trained_gap("steady", 1)})
