"""Streams videos to `.npy`, `.gif` or `.mp4`, holding one piece in memory at a time."""

import math
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bbjax.datasets.trajectories import to_bytes
from bbjax.errors import require
from bbjax.files import replacing

MOVIES = (".gif", ".mp4")
MAX_MOVIE_VIDEOS = 16
_FRAMES_PER_SECOND = 25
_PALETTE_PER_FRAME = (
    "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
)


class Piece(NamedTuple):
    """Frames `[n, t, H, W, C]`, and where they start in the whole `[N, T]`."""

    video: int
    frame: int
    frames: np.ndarray


def write_videos(path: Path, shape: tuple[int, ...], pieces: Iterable[Piece]) -> None:
    """Writes `[..., T, H, W, C]` videos. A movie shows them side by side."""
    suffix, count = path.suffix.lower(), math.prod(shape[:-4])
    require(suffix in (".npy", *MOVIES), f"cannot write {path}: use .npy, .gif or .mp4, or .nc")
    require(
        suffix == ".npy" or (count <= MAX_MOVIE_VIDEOS and shape[-1] in (1, 3)),
        f"a {suffix} holds at most {MAX_MOVIE_VIDEOS} videos of 1 or 3 channels, not {count} "
        f"of {shape[-1]}; write .npy",
    )
    with replacing(path) as temporary:
        (_write_npy if suffix == ".npy" else _write_movie)(temporary, shape, pieces)


def _write_npy(path: Path, shape: tuple[int, ...], pieces: Iterable[Piece]) -> None:
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": tuple(map(int, shape))}
        np.lib.format.write_array_header_1_0(file, header)
        start, frame_bytes = file.tell(), 4 * math.prod(shape[-3:])
        for piece in pieces:
            for index, frames in enumerate(piece.frames, piece.video):
                file.seek(start + (index * shape[-4] + piece.frame) * frame_bytes)
                file.write(frames.astype("<f4").tobytes())


def _side_by_side(shape: tuple[int, ...], pieces: Iterable[Piece]) -> Iterator[np.ndarray]:
    """The movie's frames. One video may be finished before another starts, so they wait on disk."""
    count, size = math.prod(shape[:-4]), math.prod(shape[-3:])
    with tempfile.TemporaryFile() as file:
        for piece in pieces:
            for index, frames in enumerate(to_bytes(piece.frames), piece.video):
                for time, frame in enumerate(frames, piece.frame):
                    file.seek((time * count + index) * size)
                    file.write(frame.tobytes())
        file.seek(0)
        for _ in range(shape[-4]):
            frames = np.frombuffer(file.read(count * size), np.uint8).reshape(-1, *shape[-3:])
            yield frames.swapaxes(0, 1)


def _write_movie(path: Path, shape: tuple[int, ...], pieces: Iterable[Piece]) -> None:
    import imageio_ffmpeg

    count, (height, width, channels) = math.prod(shape[:-4]), shape[-3:]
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
        for frame in _side_by_side(shape, pieces):
            ffmpeg.stdin.write(frame.tobytes())
        complaint = ffmpeg.communicate()[1].decode(errors="replace").strip()
    require(ffmpeg.returncode == 0, f"cannot write the movie: {complaint}")
