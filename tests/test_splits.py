"""No frame is in two splits, and a run knows its videos again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bbjax
from bbjax.api.configs import load_settings
from bbjax.api.inputs import opened
from bbjax.runs import RunConfig
from tests.helpers import TINY, drifting, results


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbered(lengths, first=0):
    """Videos in which each frame is filled with a number of its own."""
    frames = np.arange(first, first + sum(lengths), dtype=float).reshape(-1, 1, 1, 1)
    return np.split(frames + np.zeros((8, 8, 1)), np.cumsum(lengths)[:-1])


def source_of(data, earlier=None, **keys):
    keys = {key.replace("_", ".", 1): value for key, value in keys.items()}
    keys = {"data.range": "0,9999", "eval.context": 4, "eval.horizon": 4} | keys
    path = data if isinstance(data, str) else "<arrays "
    settings, source = opened(load_settings("seq2seq", keys | {"data.path": path}), data, earlier)
    return source, RunConfig(settings, source.frame_shape, source.manifest)


def frames_of(source, split):
    return {int(frame) for video in source.split(split).items for frame in video.raw()[:, 0, 0, 0]}


@pytest.mark.parametrize("seed", range(40))
def test_no_frame_is_ever_in_two_splits(seed):
    """Whatever the lengths and shares, and whatever is changed before a later scoring."""
    rng = np.random.default_rng(seed)
    lengths = [120, *rng.integers(45, 200, rng.integers(8)), *rng.integers(5, 16, rng.integers(2))]
    videos, shares = numbered(rng.permutation(lengths)), rng.uniform(0.05, 0.25, 2)
    source, recipe = source_of(videos, data_validation_share=shares[0], data_test_share=shares[1])
    parts = [frames_of(source, split) for split in ("train", "validation", "test")]
    assert len(set.union(*parts)) == sum(map(len, parts)) > 0.7 * sum(lengths)
    shuffled = [videos[n] for n in rng.permutation(len(videos))]
    stored = RunConfig.from_dict(json.loads(recipe.to_json()), Path())
    assert frames_of(source_of(shuffled, stored)[0], "test") == parts[2]
    for later in (videos, shuffled[:-1] or videos, shuffled + numbered([60], 5000)):
        try:
            scored = frames_of(
                source_of(later, stored, eval_horizon=rng.integers(1, 40))[0], "test"
            )
        except bbjax.UserError:
            continue
        assert not scored & (parts[0] | parts[1])


@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_shorter_horizon_does_not_move_the_split(has_manifest):
    videos = numbered([25, 100, 100])
    source, recipe = source_of(videos, eval_context=10, eval_horizon=20)
    recipe = recipe if has_manifest else RunConfig(recipe.settings, recipe.frame_shape)
    later = source_of(videos, recipe, eval_context=10, eval_horizon=10)[0]
    assert frames_of(later, "test") == frames_of(source, "test")


def test_a_function_gets_the_test_videos_of_its_configs_runs():
    videos, keys = numbered([50, 50, 50, 35]), {"data.range": "0,999", "eval.long_videos": 0}
    settings = load_settings("convlstm", keys | {"data.path": "<arrays "})

    def last_frame(context, horizon):
        return np.repeat(context[:, -1:], horizon, 1)

    found = bbjax.evaluate(last_frame, "convlstm", data=videos, overrides=keys)
    assert found["data"]["fingerprint"] == opened(settings, videos)[1].fingerprint


def folders(**counts):
    videos = iter(numbered([20] * sum(counts.values())))
    for name, count in counts.items():
        Path("data", name).mkdir(parents=True)
        for number in range(count):
            np.save(f"data/{name}/{number}.npy", next(videos))


def videos_in(source):
    return [
        sorted({n // 20 for n in frames_of(source, s)}) for s in ("train", "validation", "test")
    ]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"training": 3, "validation": 2, "testing": 1}, [[0, 1, 2], [3, 4], [5]]),
        ({"Train": 3, "test_set": 2}, [[0, 1], [2], [3, 4]]),
        ({"unzipped/train": 3, "unzipped/test": 2}, [[0, 1], [2], [3, 4]]),
        ({"train": 3, "val": 2}, [[0, 1], [3, 4], [2]]),
    ],
)
def test_folders_named_for_a_split_are_that_split(counts, expected):
    folders(**counts)
    assert videos_in(source_of("data")[0]) == expected


def test_separate_paths_shares_and_what_is_unclear(caplog):
    folders(train=10, b=2, c=1)
    apart = source_of("data/train", data_validation_path="data/b", data_test_path="data/c/0.npy")[0]
    assert videos_in(apart) == [list(range(10)), [10, 11], [12]]
    assert videos_in(source_of("data/train", data_test_share=0.3)[0])[1:] == [[6], [7, 8, 9]]
    with pytest.raises(bbjax.UserError, match=r"b/0\.npy lies beside"):
        source_of("data")
    source_of("data/train", data_test_path="data/train/2.npy")
    assert "is a copy of one in another split" in caplog.text


def test_a_run_resumes_on_moved_videos_refuses_changed_ones_and_keeps_their_range(cli, refusal):
    Path("here").mkdir()
    videos = 250 + drifting(6, 12, 16, 16, 1) / 4
    for number, video in enumerate(videos[:5]):
        np.save(f"here/{number}.npy", video)
    run = [*TINY, "--workdir=run", "--config.data.range=200,350"]
    assert "data.size has no effect beside data.path" in cli(*run, "--config.data.path=here").err
    shutil.move("here", "there")
    run += ["--config.data.path=there", "--config.train.steps=14"]
    assert "from step 12" in cli(*run).err

    cli("predict", "--model=run", "--input=there/0.npy", "--output=out.npy")
    expected = bbjax.load("run").predict((videos[:1, -4:] - 200) / 150)
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-5)

    before = results(Path("run"))
    np.save("there/1.npy", videos[1] + 1)
    np.save("there/new.npy", videos[5])
    Path("there/2.npy").unlink()
    for command in (run, ["eval", "--workdir=run"]):
        assert "changed: 1.npy; added: new.npy; removed: 2.npy" in refusal(*command)
    assert results(Path("run")) == before
