"""Files as users really save them give the right video, or a message that names the cause."""

import logging
import resource
import subprocess
from pathlib import Path

import h5py
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import bbjax
from bbjax.datasets.io.reader import open_videos, read_videos
from bbjax.datasets.io.stored import Request
from bbjax.datasets.io.writer import Piece, write_videos
from bbjax.datasets.trajectories import to_bytes
from bbjax.errors import UserError
from tests.test_arrays import assert_reads_as, save, save_frames

BALLS = bbjax.simulate(12, 20, size=64).frames
VIDEO = to_bytes(BALLS[:1, :12])
PICTURES = [Image.fromarray(frame[..., 0]) for frame in VIDEO[0]]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.WARNING)


def animation(name, pictures=PICTURES, **options):
    first, *rest = (picture.copy() for picture in pictures)  # Saving leaves options on a picture.
    first.save(name, save_all=True, append_images=rest, **options)
    return name


def movie(name, *options, frames=VIDEO, form="gray", before=()):
    source = ["-f", "rawvideo", "-pix_fmt", form, "-s", "64x64", "-i", "-", *before]
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", *source, *options, name]
    subprocess.run(command, input=frames.tobytes(), check=True)
    return Path(name)


@pytest.mark.parametrize(
    "delays",
    [
        [40] * 11 + [1000],
        [2000] + [40] * 11,
        [0] + [70] * 11,
        [20, 30] * 6,  # 40 frames a second.
        [20, 10, 20] * 4,  # 60 frames a second.
        [100] * 5 + [50] + [100] * 6,
    ],
)
def test_a_gifs_delays_invent_no_frame(delays):
    assert_reads_as(animation("a.gif", duration=delays), VIDEO)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp", "a.tif", "own.gif"])
@pytest.mark.parametrize("order", [range(12), [0, 0, 1, 2, *[3] * 9, 4, 5, 6, 6]])
def test_an_animation_comes_back_whole_though_its_writer_merged_frames(name, order):
    video = VIDEO[:, list(order)]
    if name == "own.gif":
        video = np.hstack([video, video[:, [-1] * 30]])
        write_videos(Path(name), video.shape, [Piece(0, 0, video / 255)])
    else:
        animation(name, [PICTURES[n] for n in order], duration=40, lossless=True)
    assert_reads_as(name, video)


def test_a_movie_has_its_stored_frames_in_their_depth_and_upright():
    uneven = ["-vf", "setpts='if(lt(N,6),N,6+(N-6)*3)/25/TB'", "-fps_mode", "vfr"]
    assert_reads_as(movie("a.mkv", *uneven, "-c:v", "ffv1"), VIDEO)
    deep = np.rint(BALLS[:1, :12] * 65535).astype("<u2")
    found = read_videos(movie("b.mkv", "-c:v", "ffv1", frames=deep, form="gray16le")).read()
    np.testing.assert_allclose(found, deep / 65535, atol=1e-4)
    turn = ["-v", "error", "-display_rotation", "90", "-i", movie("c.mov", "-c:v", "png")]
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), *turn, "-c", "copy", "d.mov"], check=True)
    assert_reads_as("d.mov", np.rot90(VIDEO, 1, (2, 3)))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_movie_with_longer_sound_is_read_whole_or_refused(name):
    sound = ["-f", "lavfi", "-i", "sine=d=5"]
    frames, options = to_bytes(BALLS[:5]), ["-g", "5", "-movflags", "faststart"]
    path = movie(name, *options, frames=frames, before=sound)
    assert read_videos(path).lengths.tolist() == [100]
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(UserError, match=r"cut short|damaged"):
        read_videos(path)


def test_a_trimmed_movie_is_not_taken_for_a_cut_one():
    trim = [
        "-v",
        "error",
        "-ss",
        "2",
        "-i",
        movie("a.mp4", frames=to_bytes(BALLS[:5])),
        "-c",
        "copy",
    ]
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), *trim, "b.mp4"], check=True)
    np.testing.assert_array_equal(read_videos("b.mp4").read(), read_videos("a.mp4").read()[:, 50:])


def test_a_model_reads_only_its_last_frames_and_refuses_a_size_from_the_first():
    path, request = movie("a.mkv", "-c:v", "ffv1"), Request(last=3)
    np.testing.assert_array_equal(
        open_videos(path, "", request).items[0].raw()[..., :1], VIDEO[0, -3:]
    )
    assert request.taken == 3 * 64 * 64 * 3
    for source in (path, animation("a.gif"), save_frames(Path("frames"), VIDEO[0])):
        request = Request(size=(60, 60))
        with pytest.raises(UserError, match="64 x 64, but the model takes 60 x 60"):
            open_videos(source, "", request)
        assert request.taken == 0
    for name in ("a.npz", "a.mat"):
        with pytest.raises(UserError, match="but the model takes frames of 60 x 60"):
            open_videos(save(Path(name), VIDEO), "", request)
        assert request.taken == 0


def named(names, pictures=PICTURES):
    Path("frames").mkdir()
    for name, picture in zip(names, pictures, strict=False):
        picture.save(f"frames/{name}.png")
    return "frames"


@pytest.mark.parametrize(
    "names",
    [
        [f"t_{n / 4}" for n in range(12)],
        [f"t_{n / 4:g}" for n in range(-6, 6)],
        [f"shot-{n}" for n in range(12)],
        [f"take1.{n}" for n in range(1, 13)],
        [f"{n * 5e-5:.1e}" for n in range(12)],
    ],
)
def test_frames_are_in_the_order_of_their_numbers(names, caplog):
    assert_reads_as(named(names), VIDEO)
    assert not caplog.text


def test_two_series_are_refused_and_gaps_and_other_files_are_named(caplog):
    folder = named([f"left{n}" for n in (1, 2, 3, 7, 8)])
    read_videos(folder)
    assert "from left3.png to left7.png" in caplog.text
    for number in (1, 2):
        PICTURES[0].save(f"frames/right{number}.png")
    with pytest.raises(UserError, match="more than one series"):
        read_videos(folder)
    Path("videos").mkdir()
    save(Path("videos/a.npy"), VIDEO)
    Path("videos/b.rm").write_text("an unknown movie")
    read_videos("videos")
    assert "such as b.rm" in caplog.text


def test_a_clear_ground_is_black():
    def shapes(colour):
        solid = np.full((64, 64, 3), colour, np.uint8)
        return [Image.fromarray(np.dstack([solid, frame])) for frame in VIDEO[0]]

    assert_reads_as(named(range(12), shapes(255)), VIDEO)
    with pytest.raises(UserError, match="black on a transparent ground"):
        read_videos(animation("a.png", shapes(0)))


def test_a_16_bit_pgm():
    Path("frames").mkdir()
    for index, frame in enumerate(VIDEO[0]):
        pixels = (frame.astype(int) * 257).astype(">u2").tobytes()
        Path(f"frames/{index}.pgm").write_bytes(b"P5 64 64 65535\n" + pixels)
    assert_reads_as("frames", VIDEO)


def test_matlabs_structs_and_its_hdf5_files():
    video = VIDEO[0, ..., 0]
    savemat("struct.mat", {"d": {"fps": 25, "inner": {"frames": video}}})
    assert_reads_as("struct.mat", VIDEO)
    assert_reads_as("struct.mat", VIDEO, key="d.inner.frames")
    with h5py.File("new.mat", "w", userblock_size=512) as file:
        file["#refs#/a"] = file["d/frames"] = video.T
        file["cell"] = np.array([[file["#refs#/a"].ref] * 2], h5py.ref_dtype)
    with open("new.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert_reads_as("new.mat", VIDEO, key="d.frames")
    assert_reads_as("new.mat", np.concatenate([VIDEO] * 2), key="cell")


def test_predrnns_clips_are_videos_and_those_that_overlap_are_one():
    def saved(starts):
        ten = [10] * len(starts)
        clips = np.stack([np.c_[starts, ten], np.c_[np.add(starts, 10), ten]])
        np.savez(
            "a.npz", input_raw_data=BALLS.reshape(240, 1, 64, 64), clips=clips, dims=[[1, 64, 64]]
        )
        return "a.npz"

    assert_reads_as(saved(np.arange(12) * 20), 255 * BALLS)
    assert read_videos(saved([0, 3, 6, 40])).lengths.tolist() == [26, 20]


GREY = BALLS[..., 0]
TINTS = np.linspace(0.2, 1, 12, dtype=np.float32)


@pytest.mark.parametrize(
    ("name", "array", "layout"),
    [
        ("a.mat", GREY[0, :, :48].transpose(1, 2, 0), "HWT"),
        ("a.npy", GREY[0, :, :48].transpose(1, 2, 0), "HWT"),
        ("a.mat", GREY.transpose(2, 3, 1, 0), "HWTN"),
        (
            "a.mat",
            (BALLS[..., None] * TINTS[:3, None]).transpose(2, 3, 4, 1, 0, 5)[..., 0],
            "HWCTN",
        ),
        ("a.npy", GREY[0, :, None] * TINTS[:5, None, None], "TCHW"),
        ("a.npy", GREY[0] * TINTS[:3, None, None, None], "CTHW"),
        ("a.npy", GREY[:3].swapaxes(0, 1), "TNHW"),
        ("a.npy", GREY[:4].swapaxes(0, 1), "TNHW"),
        ("a.npy", GREY[:, :3], "NTHW"),
        ("a.npy", BALLS[0, :, :32, :48] * TINTS, "THWC"),
        ("a.npy", BALLS * TINTS[:5], "NTHWC"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_doubtful_axes_are_refused_with_the_right_reading_among_the_choices(name, array, layout):
    with pytest.raises(UserError, match=f"--layout={layout}( |$)"):
        read_videos(save(Path(name), array))


@pytest.mark.parametrize(
    ("array", "layout"),
    [
        (GREY[0], "THW"),
        (GREY[0, :, :48], "THW"),
        (GREY[:2].reshape(40, 64, 64)[:20, :, :30], "THW"),
        (GREY[0, :, None] * TINTS[:3, None, None], "TCHW"),
        (GREY[:2], "NTHW"),
        ((GREY + np.linspace(0, 3, 64)) / 4, "NTHW"),  # All share one background.
    ],
)
def test_plain_axes_need_no_flag(array, layout):
    assert read_videos(save(Path("a.npy"), array)).items[0].layout == layout


def test_files_on_two_scales_are_not_read_with_one():
    Path("mixed").mkdir()
    save(Path("mixed/a.npy"), BALLS[0])
    save(Path("mixed/b.npy"), 255 * BALLS[1])
    with pytest.raises(UserError, match=r"a\.npy runs from .* to 1, but other files"):
        read_videos("mixed")
    assert len(read_videos("mixed", value_range="0,255")) == 2


def test_clipping_is_announced_with_the_range_that_would_avoid_it(caplog):
    read_videos(save(Path("a.npy"), 250 + 60 * BALLS), value_range="0,300")
    assert "clipped to 0 and 300. --range=250,310" in caplog.text


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
def test_a_folder_may_have_more_files_than_can_be_open(suffix):
    Path("many").mkdir()
    for number in range(300):
        save(Path(f"many/{number}{suffix}"), VIDEO[0, :2, :8, :8] + np.uint8(number % 200))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert read_videos("many").read().shape == (300, 2, 8, 8, 1)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
