"""Streams videos to `.npy`, `.gif` or `.mp4`, holding one piece in memory at a time."""

import math
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bbjax.data.videos import to_bytes
from bbjax.errors import require
from bbjax.files import replacing

MAX_MOVIE_VIDEOS = 16
_FRAMES_PER_SECOND = 25
_PALETTE_PER_FRAME = (
    "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
)


class Piece(NamedTuple):
    """Frames `[n, t, H, W, C]` in [0, 1], and where they start in the whole `[N, T]`."""

    video: int
    frame: int
    frames: np.ndarray


def write_videos(path: Path, shape: tuple[int, ...], pieces: Iterable[Piece]) -> None:
    """Writes `[N, T, H, W, C]` videos. A movie shows them side by side."""
    suffix = path.suffix.lower()
    require(suffix in (".npy", ".gif", ".mp4"), f"cannot write {path}: use .npy, .gif or .mp4")
    require(
        suffix == ".npy" or (shape[0] <= MAX_MOVIE_VIDEOS and shape[-1] in (1, 3)),
        f"a {suffix} holds at most {MAX_MOVIE_VIDEOS} videos of 1 or 3 channels, not {shape[0]} "
        f"of {shape[-1]}; write .npy",
    )
    with replacing(path) as temporary:
        (_write_npy if suffix == ".npy" else _write_movie)(temporary, shape, pieces)


def _write_npy(path: Path, shape: tuple[int, ...], pieces: Iterable[Piece]) -> None:
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": tuple(map(int, shape))}
        np.lib.format.write_array_header_1_0(file, header)
        start, frame_bytes = file.tell(), 4 * math.prod(shape[2:])
        for piece in pieces:
            for index, frames in enumerate(piece.frames, piece.video):
                file.seek(start + (index * shape[1] + piece.frame) * frame_bytes)
                file.write(frames.astype("<f4").tobytes())


def _write_movie(path: Path, shape: tuple[int, ...], pieces: Iterable[Piece]) -> None:
    import imageio_ffmpeg

    count, _, height, width, channels = shape
    pixels = "gray" if channels == 1 else "rgb24"
    if path.suffix.lower() == ".gif":
        encoding = ["-pix_fmt", "gray"] if channels == 1 else ["-vf", _PALETTE_PER_FRAME]
    else:  # The form that every player takes needs even sides.
        even = height % 2 == width * count % 2 == 0
        encoding = ["-crf", "10", "-pix_fmt", "yuv420p" if even else "yuv444p"]
    command = [
        *(imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", "-f", "rawvideo"),
        *("-pix_fmt", pixels, "-s", f"{count * width}x{height}", "-r", str(_FRAMES_PER_SECOND)),
        *("-i", "-", *encoding, str(path)),
    ]
    # imageio's own writer does not notice when ffmpeg fails, as it does on a full disk.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdin is not None
        for piece in pieces:
            ffmpeg.stdin.write(np.concatenate(to_bytes(piece.frames), axis=2).tobytes())
        complaint = ffmpeg.communicate()[1].decode(errors="replace").strip()
    require(ffmpeg.returncode == 0, f"cannot write the movie: {complaint}")
