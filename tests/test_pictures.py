"""Pictures and movies give the right video, or a message that names the cause."""

import contextlib
import gzip
import logging
from datetime import datetime, timedelta
from pathlib import Path

import av
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from bbjax.datasets.io import writer
from bbjax.datasets.io.numbering import unbroken
from bbjax.datasets.io.reader import open_files, read_videos
from bbjax.datasets.io.stored import Request
from bbjax.datasets.io.writer import Piece, write_videos
from bbjax.datasets.trajectories import to_bytes
from bbjax.errors import UserError
from tests.helpers import drifting
from tests.test_arrays import BALLS, assert_reads_as, save, save_frames

VIDEO = to_bytes(BALLS[:1, :12])
PICTURES = [Image.fromarray(frame[..., 0]) for frame in VIDEO[0]]
DEEP = np.random.default_rng(0).integers(0, 65536, (6, 16, 24, 3), np.uint16)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.WARNING)


def animation(name, pictures=PICTURES, **options):
    first, *rest = (picture.copy() for picture in pictures)  # Saving leaves options on a picture.
    first.save(name, save_all=True, append_images=rest, **options)
    return name


def movie(name, codec, frames=VIDEO[0], form="gray", times=None, turn=(0,), sound=False):
    options = {"movflags": "faststart"} if name.endswith(".mp4") else {}
    with av.open(name, "w", options=options) as file:
        stream = file.add_stream(codec, 25, {"g": "5"})
        stream.height, stream.width = frames.shape[1:3]
        stream.pix_fmt = form if codec in ("ffv1", "png") else "yuv420p"
        stream.set_display_rotation(*turn)
        audio = sound and file.add_stream("aac", 8000, layout="mono")
        for time, pixels in zip(times or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels[..., 0], form)
            frame.pts = time
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 40000), "f4"), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            file.mux([*audio.encode(silence), *audio.encode()])
    return Path(name)


def stored(source):
    return np.stack([video.raw() for video in open_files(source, Request()).items])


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


def test_an_animation_that_may_lack_frames_is_refused():
    with pytest.raises(UserError, match="for 130 ms but most for 40 ms"):
        read_videos(animation("a.gif", duration=[40] * 5 + [130] + [40] * 6))


def test_a_movie_has_its_stored_frames_in_their_depth():
    assert_reads_as(movie("a.mkv", "ffv1", times=[*range(6), *range(6, 24, 3)]), VIDEO)
    deep = np.rint(BALLS[:1, :12] * 65535).astype("<u2")
    found = read_videos(movie("b.mkv", "ffv1", deep[0], "gray16le")).read()
    np.testing.assert_allclose(found, deep / 65535, atol=1e-4)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_movie_is_turned_and_mirrored_as_a_player_shows_it(turns, mirrored):
    video = VIDEO[:, :2, :48]
    shown = np.rot90(video, turns, (2, 3))[:, :, :, :: -1 if mirrored else 1]
    assert_reads_as(movie("a.mov", "png", video[0], turn=(90 * turns, mirrored)), shown)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_movie_with_longer_sound_is_read_whole_or_refused(name):
    path = movie(name, "mpeg4", np.concatenate(to_bytes(BALLS[:5])), sound=True)
    assert read_videos(path).lengths.tolist() == [100]
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(UserError, match=r"cut short|damaged"):
        read_videos(path)


def test_a_trimmed_movie_is_not_taken_for_a_cut_one():
    frames = np.concatenate(to_bytes(BALLS[:2]))
    whole = read_videos(movie("a.mp4", "mpeg4", frames)).read()
    trimmed = movie("b.mp4", "mpeg4", frames, times=range(-13, 27))  # Its edit list starts at 0.
    np.testing.assert_array_equal(read_videos(trimmed).read(), whole[:, 13:])


@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
def test_written_movies_keep_their_colours_and_show_videos_side_by_side(suffix):
    colours = np.uint8([[(255, 0, 0), (20, 200, 40)], [(0, 0, 255), (250, 250, 250)]])
    videos, path = np.tile(colours[:, :, None, None], (16, 16, 1)), Path(f"a{suffix}")
    write_videos(path, videos.shape, [Piece(0, 0, videos / 255)])
    np.testing.assert_allclose(stored(path)[0, :, 8, 8::16], colours.swapaxes(0, 1), atol=3)
    if suffix == ".mp4":
        with av.open(path) as file:
            tags = file.streams.video[0].codec_context
            assert (tags.colorspace, tags.color_primaries, tags.color_range) == (1, 1, 1)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("suffix", [".npy", ".mp4", ".gif"])
def test_a_full_disk_gives_one_line(suffix, monkeypatch, capfd):
    full = Path(f"full{suffix}")
    full.symlink_to("/dev/full")
    monkeypatch.setattr(writer, "replacing", lambda path: contextlib.nullcontext(full))
    with pytest.raises(UserError, match=f"^cannot write a{suffix}: No space left on device$"):
        write_videos(Path(f"a{suffix}"), VIDEO.shape, [Piece(0, 0, VIDEO / 255)])
    assert not capfd.readouterr().err


def test_a_model_reads_only_its_last_frames_and_refuses_a_size_from_the_first():
    path, request = movie("a.mkv", "ffv1"), Request(last=3)
    np.testing.assert_array_equal(open_files(path, request).items[0].raw()[..., :1], VIDEO[0, -3:])
    assert request.taken == 3 * 64 * 64 * 3
    for source in (path, animation("a.gif"), save_frames(Path("frames"), VIDEO[0])):
        request = Request(size=(60, 60))
        with pytest.raises(UserError, match="64 x 64, but the model takes 60 x 60"):
            open_files(source, request)
        assert request.taken == 0
    for name in ("a.npz", "a.mat"):
        with pytest.raises(UserError, match="but the model takes frames of 60 x 60"):
            open_files(save(Path(name), VIDEO), request)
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


def test_two_series_are_refused():
    with pytest.raises(UserError, match="more than one series"):
        read_videos(named(["left1", "left2", "left3", "right1", "right2"]))


def test_a_gap_ends_a_video_and_a_forecast_starts_after_it():
    folder = named([1, 2, 3, 7, 8])
    assert read_videos(folder).lengths.tolist() == [3, 2]
    (latest,) = open_files(folder, Request(last=2)).items
    np.testing.assert_array_equal(latest.raw(), VIDEO[0, 3:5])
    with pytest.raises(UserError, match=r"3\.png and 7\.png.*--context=2"):
        open_files(folder, Request(last=3))


@pytest.mark.parametrize(
    ("form", "minutes"),
    [
        ("%Y%m%d%H%M", 5),
        ("radar250_%Y-%m-%dT%H-%M-%SZ_v2", 0.5),
        ("AQC%y%j%H%MF_00005.801", 5),
        ("%Y%m%d_%H", 360),
        ("%d.%m.%Y", 1440),
        ("%Y_%m", 31 * 1440),
        ("scan%H%M", 20),
        ("%H_%M", 5),
    ],
)
def test_time_stamps_roll_over_with_no_gap_but_a_missing_one_is_a_gap(form, minutes):
    turn = datetime(2024, 1, 2 if minutes > 1440 else 1, 0 if "%y" in form.lower() else 13)
    paths = [Path(f"{turn + timedelta(minutes=n * minutes):{form}}.png") for n in range(-3, 9)]
    assert unbroken(paths[::-1]) == [[paths]]
    assert unbroken(paths[:6] + paths[7:]) == [[paths[:6], paths[7:]]]


def test_numbers_part_clips_and_uneven_ones_are_refused():
    clips = [[Path(f"clip{n}_{t:02}_t{t / 4}.png") for t in range(60)] for n in (1, 2)]
    assert unbroken(clips[0] + clips[1]) == [clips[:1], clips[1:]]
    with pytest.raises(UserError, match="unevenly numbered"):
        unbroken([Path(f"{2**n}.png") for n in range(8)])


@pytest.mark.parametrize("name", ["other.rm", "other.mp4.part", "clip2.pt"])
def test_a_file_is_left_out_only_if_it_is_no_video(name, caplog):
    save(Path("clip1.npy"), VIDEO)
    for other in ("clip1.pkl", "paper.pdf"):
        Path(other).write_text("no video")
    assert len(read_videos(".")) == 1 and "Leaving out 2 other files" in caplog.text
    Path(name).write_text("a video")
    with pytest.raises(UserError, match=f"cannot read {name}"):
        read_videos(".")


@pytest.mark.parametrize("suffix", [".gif", ".pgm.gz", ".png.gz", ".tif.gz", ".tif"])
def test_still_gifs_and_gzipped_pictures_are_frames(suffix):
    for number, picture in enumerate(PICTURES):
        picture.save(plain := Path(f"{number}{suffix.removesuffix('.gz')}"))
        if suffix.endswith(".gz"):
            Path(f"{number}{suffix}").write_bytes(gzip.compress(plain.read_bytes()))
            plain.unlink()
    assert_reads_as(".", VIDEO)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_upright(orientation):
    exif, picture = Image.Exif(), Image.fromarray(VIDEO[0, 0, :48, :, 0])
    exif[0x0112] = orientation
    for name in ("a.png", "a.tif"):
        picture.save(name, exif=exif)
        shown = ImageOps.exif_transpose(Image.open("a.png"))
        np.testing.assert_array_equal(stored(name)[0, 0, ..., 0], shown)


def test_16_bit_colour_keeps_its_bits():
    Path("frames").mkdir()
    opaque = np.full_like(DEEP[0, ..., :1], 65535)
    Path("frames/0.png").write_bytes(imagecodecs.png_encode(DEEP[0]))
    Path("frames/1.png").write_bytes(imagecodecs.png_encode(np.dstack([DEEP[1], opaque])))
    Path("frames/2.ppm").write_bytes(b"P6 24 16 65535\n" + DEEP[2].astype(">u2").tobytes())
    tifffile.imwrite("frames/3.tif", DEEP[3], byteorder=">")
    np.testing.assert_array_equal(stored("frames")[0], DEEP[:4])
    Path("a.png").write_bytes(imagecodecs.apng_encode(DEEP))
    np.testing.assert_array_equal(stored("a.png")[0], DEEP)
    Path("b.png").write_bytes(imagecodecs.png_encode(np.dstack([DEEP[0, ..., 0], opaque])))
    np.testing.assert_array_equal(stored("b.png")[0, 0], DEEP[0][..., [0, 0, 0]])


GREY, TWO = DEEP[..., :1], DEEP[..., :2]
TIFFS = [
    (DEEP, "TYXC", {"photometric": "rgb"}),
    (DEEP, "TCYX", {"photometric": "rgb", "planarconfig": "separate"}),
    (DEEP, "TYXC", {"compression": "lzw", "predictor": True, "tile": (16, 16), "metadata": None}),
    (TWO, "TCYX", {"imagej": True, "metadata": {"axes": "TCYX"}}),
    (TWO, "TCYX", {"imagej": True, "metadata": {"axes": "TZYX"}}),
    (TWO, "CTYX", {"ome": True, "metadata": {"axes": "CTYX"}}),
    (GREY, "TYX", {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}}),
    (GREY, "TYX", {"imagej": True, "metadata": {"axes": "ZYX"}}),
    (GREY, "TYX", {"imagej": True}),
    (GREY, "TYX", {"bigtiff": True, "byteorder": ">", "metadata": None}),
    (GREY, "TYX", {"photometric": "minisblack", "planarconfig": "separate"}),
    (GREY / 65536, "TYX", {"compression": "zstd"}),
]


@pytest.mark.parametrize(("video", "axes", "options"), TIFFS)
def test_a_tiff_stack_is_read_by_its_axes_and_refused_if_cut(video, axes, options):
    values = np.einsum(f"TYXC->{axes}", video)
    tifffile.imwrite(path := Path("a.tif"), values, **options)
    np.testing.assert_array_equal(stored(path), video[None])
    for share in (0.9, 0.5, 0.2):
        path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
        with pytest.raises(UserError, match="damaged"):
            stored(path)


@pytest.mark.parametrize("options", [{}, {"metadata": None}])
def test_a_tiff_that_was_written_page_by_page_is_one_video(options):
    for number, frame in enumerate(GREY[..., 0]):
        tifffile.imwrite(
            "a.tif", frame, append=True, compression=[None, "zlib"][number % 2], **options
        )
    np.testing.assert_array_equal(stored("a.tif"), GREY[None])


@pytest.mark.parametrize("palette", [False, True])
def test_a_geotiffs_overviews_are_no_frames_and_its_no_data_is_missing(palette):
    shades = np.tile(257 * np.arange(256, dtype="u2")[::-1], (3, 1)) if palette else None
    options = {"metadata": None, "colormap": shades, "extratags": [(42113, "s", 0, "255")]}
    for number, frame in enumerate(VIDEO[0, ..., 0]):
        with tifffile.TiffWriter(f"{number}.tif") as file:
            file.write(frame, **options)
            file.write(frame[::2, ::2], subfiletype=1, **options)
    expected = 255 - VIDEO.repeat(3, -1) if palette else np.where(VIDEO == 255, np.nan, VIDEO)
    np.testing.assert_array_equal(stored("."), expected)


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
