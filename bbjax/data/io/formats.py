"""Opens users' files as arrays, with one library call for each format.

Nothing here unpickles, and sizes are checked from headers before anything is allocated.
"""

import logging
import math
import os
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bbjax.config.keys import MAX_DECODED_BYTES, MAX_FRAME_SIDE
from bbjax.errors import UserError, require

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
MIN_FRAME_SIDE = 8
MIN_FLAT_FRAME = 16 * 16


class Stored(NamedTuple):
    """An array from a file, with its layout if the format fixes one, and its name if it has one."""

    array: Any
    layout: str = ""
    key: str = ""


class Opener:
    """Opens files, and keeps count of the bytes that they take in memory.

    Args:
        key: The array to take from a file that holds several, or "".
        flag: What the user types before `key` to name it, such as "--".
    """

    def __init__(self, key: str, flag: str) -> None:
        self._key, self._flag, self._bytes = key, flag, 0

    def open(self, path: Path) -> list[Stored]:
        """The array in a file, or the arrays of a MATLAB cell."""
        opener = _OPENERS.get(path.suffix.lower())
        if opener is None:
            raise UserError(f"cannot read {path}: use {', '.join(_OPENERS)} or a folder of frames")
        require(path.stat().st_size, f"{path} is empty")
        return _decoded(path, lambda: opener(self, path))

    def frames(self, paths: Sequence[Path]) -> Stored:
        """One video from image files."""
        frames = [_decoded(path, lambda path=path: self._image(path)) for path in paths]  # type: ignore[misc]
        for path, frame in zip(paths, frames, strict=True):
            require(
                (frame.shape[:2], frame.dtype) == (frames[0].shape[:2], frames[0].dtype),
                f"{path} is {frame.dtype} {frame.shape[:2]} but {paths[0].name} is "
                f"{frames[0].dtype} {frames[0].shape[:2]}",
            )
        return Stored(np.stack(np.broadcast_arrays(*frames)), "THWC")

    def _reserve(self, path: Path, size: int) -> None:
        self._bytes += size
        require(
            self._bytes <= MAX_DECODED_BYTES,
            f"{path} decodes to more than the limit of {MAX_DECODED_BYTES >> 30} GiB; "
            "save it as .npy or HDF5, which are read from disk as needed",
        )

    def _reserve_frames(self, path: Path, count: int, width: int, height: int) -> None:
        require_frame_size(path, height, width)
        self._reserve(path, 3 * count * width * height)

    def _choose(self, path: Path, shapes: Mapping[str, tuple[int, ...]], cells: Any = ()) -> str:
        listing = ", ".join(f"{name} {shape}" for name, shape in list(shapes.items())[:12])
        if self._key:
            key = self._key.lstrip("/")
            require(key in shapes, f"{path} has no array {self._key!r}; it has {listing}")
            return key
        names = [name for name, shape in shapes.items() if name in cells or _can_be_video(shape)]
        names = names or list(shapes)
        require(names, f"{path} holds no arrays")
        require(len(names) == 1, f"{path} holds {listing}: choose one with {self._flag}key")
        return names[0]

    def _npy(self, path: Path) -> list[Stored]:
        return [Stored(np.lib.format.open_memmap(path, mode="r"))]

    def _npz(self, path: Path) -> list[Stored]:
        with zipfile.ZipFile(path) as archive:
            headers = {
                n[:-4]: _header(archive, n) for n in archive.namelist() if n.endswith(".npy")
            }
            key = self._choose(path, {name: header[0] for name, header in headers.items()})
            shape, _, dtype = headers[key]
            self._reserve(path, math.prod(shape) * dtype.itemsize)
            array = np.lib.format.read_array(archive.open(f"{key}.npy"), allow_pickle=False)
        return [Stored(array, key=key)]

    def _hdf5(self, path: Path) -> list[Stored]:
        import h5py

        file, names = h5py.File(path, "r"), list[str]()
        file.visit(names.append)
        shapes = {n: file[n].shape or () for n in names if isinstance(file[n], h5py.Dataset)}
        key = self._choose(path, shapes)
        return [Stored(file[key], key=key)]

    def _mat(self, path: Path) -> list[Stored]:
        from scipy import io

        require(
            io.matlab.matfile_version(path)[0] < 2,
            f"{path} is a MATLAB v7.3 file: save it with -v7, or rename it to .h5 and give "
            f"{self._flag}layout with its axes in reverse",
        )
        listed = io.whosmat(path)
        shapes = {name: shape for name, shape, _ in listed}
        cells = [name for name, _, kind in listed if kind == "cell"]
        key = self._choose(path, shapes, cells)
        self._reserve(path, 8 * math.prod(shapes[key]))
        array = io.loadmat(path, variable_names=[key])[key]
        if next(kind for name, _, kind in listed if name == key) == "logical":
            array = array.astype(bool)
        return [Stored(item, key=key) for item in (array.ravel("F") if key in cells else [array])]

    def _image(self, path: Path) -> np.ndarray:
        from PIL import Image, ImageOps

        with Image.open(path) as image:
            require(getattr(image, "n_frames", 1) == 1, f"{path} holds several frames, not one")
            self._reserve_frames(path, 1, *image.size)
            return _pixels(ImageOps.exif_transpose(image))

    def _gif(self, path: Path) -> list[Stored]:
        from PIL import Image, ImageSequence

        with Image.open(path) as image:
            self._reserve_frames(path, getattr(image, "n_frames", 1), *image.size)
            frames, durations = [], []
            for frame in ImageSequence.Iterator(image):
                frames.append(_pixels(frame.convert("RGB")))
                durations.append(max(10, frame.info.get("duration", 0)))
        # GIF writers merge equal frames into one that is shown for longer.
        repeats = np.rint(np.divide(durations, min(durations))).astype(int)
        if merged := int(repeats.sum()) - len(frames):
            self._reserve(path, merged * frames[0].nbytes)
            log.info("%s shows some frames for longer; they count as %d more.", path, merged)
        return [Stored(np.repeat(frames, repeats, axis=0), "THWC")]

    def _movie(self, path: Path) -> list[Stored]:
        import imageio_ffmpeg

        # Otherwise it forks, which is not safe beside JAX's threads.
        os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")
        stream = imageio_ffmpeg.read_frames(str(path.absolute()), input_params=["-xerror"])
        meta = next(stream)
        width, height = meta["size"]
        expected = round(meta["duration"] * meta["fps"])
        self._reserve_frames(path, expected, width, height)
        pixels = bytearray()
        for index, frame in enumerate(stream):
            self._reserve(path, len(frame) if index >= expected else 0)
            pixels += frame
        video = np.frombuffer(pixels, np.uint8).reshape(-1, height, width, 3)
        # A sound track may outlast the pictures, so only a silent file's duration is a promise.
        require(
            meta.get("audio_codec") or len(video) >= 0.95 * expected - 1,
            f"{path} is cut short: it has {len(video)} of its {expected} frames",
        )
        return [Stored(video, "THWC")]


_OPENERS: dict[str, Callable[[Opener, Path], list[Stored]]] = {
    ".npy": Opener._npy,
    ".npz": Opener._npz,
    ".h5": Opener._hdf5,
    ".hdf5": Opener._hdf5,
    ".mat": Opener._mat,
    ".gif": Opener._gif,
    **dict.fromkeys((".mp4", ".mov", ".avi", ".mkv", ".webm"), Opener._movie),
}
VIDEO_SUFFIXES = tuple(_OPENERS)


def require_frame_size(path: Path, height: int, width: int) -> None:
    require(
        max(height, width) <= MAX_FRAME_SIDE,
        f"{path} has frames of {height} x {width}; the limit is {MAX_FRAME_SIDE} on a side",
    )


def _decoded(path: Path, decode: Callable[[], Any]) -> Any:
    try:
        return decode()
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Each library has its own exceptions for a damaged file.
        reason = (str(error).strip() or type(error).__name__).splitlines()[-1]
        raise UserError(
            f"cannot read {path}: it is damaged, pickled or not a {path.suffix} file ({reason})"
        ) from error


def _header(archive: zipfile.ZipFile, name: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    with archive.open(name) as member:
        if np.lib.format.read_magic(member) == (1, 0):
            return np.lib.format.read_array_header_1_0(member)
        return np.lib.format.read_array_header_2_0(member)


def _pixels(image: Any) -> np.ndarray:
    if image.mode not in ("L", "I", "I;16", "I;16B", "F"):
        image = image.convert("RGB")
    return np.atleast_3d(np.asarray(image))


def _can_be_video(shape: tuple[int, ...]) -> bool:
    if len(shape) in (2, 3) and is_flat_frame(shape[-1]):
        return shape[-2] > 1
    # Labels, positions and the like lack two long axes after the first.
    return 3 <= len(shape) <= 5 and sum(side >= MIN_FRAME_SIDE for side in shape[1:]) >= 2


def is_flat_frame(size: int) -> bool:
    return size >= MIN_FLAT_FRAME and math.isqrt(size) ** 2 == size
