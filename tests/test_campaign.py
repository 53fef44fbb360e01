"""The GPU campaign, rehearsed on a CPU."""

import json
import tarfile

import numpy as np
import pytest

import bbjax
from bbjax.main import main
from bbjax.runs.predictor import Predictor
from launch import campaign, device_check


def test_both_parts_end_in_one_archive(tmp_path, monkeypatch):
    def run(module, *arguments, in_a_new_process=campaign._run, **options):
        if module == "bbjax.main":  # Here, the second part finds its programs compiled.
            assert main(arguments) == 0
        else:
            in_a_new_process(module, *arguments, **options)

    monkeypatch.setattr(campaign, "_run", run)
    for part in ("measure", "paper"):
        campaign.main([part, str(tmp_path / "kept here"), "--rehearse"])
    with tarfile.open(tmp_path / "kept here.tar.gz") as archive:
        files = {
            m.name.split("/", 1)[1]: archive.extractfile(m).read() for m in archive if m.isfile()
        }
    assert not any("checkpoints" in name for name in files)
    assert list(json.loads(files["check.json"])["rows"]) == [
        "seq2seq:smoke, untrained",
        "steady, shipped",
    ]
    assert list(json.loads(files["benchmark.json"])["rows"]) == ["seq2seq:smoke rollout_1 float32"]
    assert json.loads(files["seq2seq/results.json"])["steps"] == 12
    (tmp_path / "weights.npz").write_bytes(files["seq2seq.npz"])
    assert bbjax.load(tmp_path / "weights.npz").model.frame_shape == (60, 60, 1)


def test_the_check_fails_if_the_default_precision_spoils_a_forecast(monkeypatch):
    def predict(self, context, horizon):
        return np.repeat(context[:, -1:], horizon, 1) * (0.5 if self.precision == "default" else 1)

    monkeypatch.setattr(Predictor, "predict", predict)
    with pytest.raises(SystemExit, match="disagrees with the CPU on steady"):
        device_check.require_agreement({"steady": device_check.trained_gap("steady", 1)})
