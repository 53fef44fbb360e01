"""The same video in any lossless form reads the same."""

import logging
import tracemalloc

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import bbjax
from bbjax.datasets.io.reader import read_videos
from bbjax.datasets.io.writer import Piece, write_videos
from bbjax.datasets.trajectories import to_bytes
from tests.helpers import drifting

ENCODINGS = [
    lambda video: video,
    lambda video: video.astype(np.uint16) * 257,
    lambda video: video.astype(np.int64),
    lambda video: video / 255,
    lambda video: video.astype(">f4"),
    lambda video: (video / 127.5 - 1).astype(np.float32),
]


def save(path, array, **others):
    if path.suffix == ".npy":
        np.save(path, array)
    elif path.suffix == ".npz":
        np.savez_compressed(path, video=array, **others)
    elif path.suffix == ".mat":
        savemat(path, {"video": array, **others})
    else:
        with h5py.File(path, "w") as file:
            file.update({"group/video": array, **others})
    return path


def save_frames(folder, video, suffixes=(".png",)):
    folder.mkdir(parents=True)
    for index, frame in enumerate(video):
        Image.fromarray(frame.squeeze()).save(folder / f"{index}{suffixes[index % len(suffixes)]}")
    return folder


def assert_reads_as(path, expected, **options):
    np.testing.assert_allclose(read_videos(path, **options).read(), expected / 255, atol=1e-6)


@pytest.mark.parametrize("seed", range(60))
def test_any_container_encoding_and_layout(seed, tmp_path):
    rng = np.random.default_rng(seed)
    layout = rng.choice(["NTHWC", "NTCHW", "TNHWC", "NTHW", "TNHW", "THWC", "TCHW", "THW"])
    count = rng.integers(5, 9) if "N" in layout else 1
    channels = rng.choice([1, 3]) if "C" in layout else 1
    videos = drifting(count, *rng.integers([5, 9, 9], [12, 30, 30]), channels, seed)
    if layout == "TCHW":  # Channels that are unlike each other could as well be videos.
        videos = videos[..., :1] // np.arange(1, channels + 1, dtype=np.uint8)
    absent = [axis for axis in "NTHWC" if axis not in layout]
    array = videos.transpose(["NTHWC".index(axis) for axis in (*layout, *absent)])
    array = ENCODINGS[seed % 6](array.reshape(array.shape[: len(layout)]))
    path = tmp_path / f"video{rng.choice(['.npy', '.npz', '.h5', '.mat'])}"
    save(path, array, labels=np.arange(count), positions=np.zeros((count, 10, 3, 2)))
    assert_reads_as(path, videos)
    assert_reads_as(path, videos, layout=layout.lower())


def test_booleans(tmp_path):
    video = drifting(1, 6, 10, 12, 1) > 127
    for suffix in (".npy", ".mat", ".h5"):
        assert_reads_as(save(tmp_path / f"mask{suffix}", video), 255 * video)


def test_the_fields_own_layouts(tmp_path, caplog):
    digits = to_bytes(bbjax.simulate(30, 20, size=64).frames)
    with caplog.at_level(logging.INFO, "bbjax"):
        assert_reads_as(save(tmp_path / "mnist.npy", digits[..., 0].swapaxes(0, 1)), digits)
    assert "30 videos of 20 frames, 64 x 64 x 1; uint8 as TNHW" in caplog.text

    authors = bbjax.simulate(11, 40).frames
    (tmp_path / "authors").mkdir()
    for index, video in enumerate(authors):
        np.save(tmp_path / "authors" / f"bouncing_balls_{index}.npy", video.reshape(40, 3600))
    assert_reads_as(tmp_path / "authors", 255 * authors)

    small, cells = bbjax.simulate(3, 100, size=30).frames, np.empty((1, 3), object)
    cells[0] = [video.reshape(100, 900).astype(float) for video in small]
    assert_reads_as(save(tmp_path / "cells.mat", cells), 255 * small)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_folder_of_frames_in_natural_order_among_stray_files(channels, tmp_path):
    video = drifting(1, 12, 9, 14, channels)
    folder = save_frames(tmp_path / "frames", video[0], (".png", ".PNG", ".bmp"))
    for stray in (".DS_Store", "Thumbs.db", "notes.txt", "._0.png"):
        (folder / stray).write_bytes(b"stray")
    assert_reads_as(folder, video)


def test_grey_saved_as_opaque_colour_or_16_bits_is_the_same_grey(tmp_path):
    video = drifting(1, 3, 9, 14, 1)
    rgba = np.concatenate([video, video, video, np.full_like(video, 255)], -1)
    assert_reads_as(save_frames(tmp_path / "rgba", rgba[0]), video)
    assert_reads_as(save_frames(tmp_path / "deep", video[0].astype(np.uint16) * 257), video)


def test_a_folder_of_videos_of_different_lengths_and_kinds(tmp_path):
    videos = drifting(3, 9, 10, 12, 1)
    save_frames(tmp_path / "clip2", videos[0, :5])
    save(tmp_path / "Clip10.npy", videos[1, :7])
    write_videos(tmp_path / "clip11.gif", videos[2:].shape, [Piece(0, 0, videos[2:] / 255)])
    found = read_videos(tmp_path)
    for index, length in enumerate([5, 7, 9]):
        np.testing.assert_array_equal(to_bytes(found.read(index, 1))[0], videos[index, :length])


@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
@pytest.mark.parametrize("shape", [(60, 60, 1), (31, 45, 3)])
def test_movies_keep_their_size_and_length(shape, suffix, tmp_path):
    video, path = drifting(1, 12, *shape) / 255, tmp_path / f"it's -a {suffix}"
    write_videos(path, video.shape, [Piece(0, 0, video[:, :5]), Piece(0, 5, video[:, 5:])])
    found = read_videos(path).read()
    # A GIF's 256 colours are a step of about 1 / 6 in each channel.
    tolerance = 1 / 24 if (suffix, shape[-1]) == (".gif", 3) else 0.02
    assert found.shape == video.shape and np.abs(found - video).mean() < tolerance


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
def test_large_arrays_stay_on_disk(suffix, tmp_path):
    path = save(tmp_path / f"large{suffix}", np.tile(drifting(2, 20, 64, 64, 1), (200, 1, 1, 1, 1)))
    tracemalloc.start()
    assert read_videos(path).read(399).shape == (1, 20, 64, 64, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 5
