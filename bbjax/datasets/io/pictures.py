"""Finds pictures, movies and bare arrays, and opens each with its format's one library."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from bbjax.datasets.io import images, movies
from bbjax.datasets.io.hdf5 import open_hdf5
from bbjax.datasets.io.matlab import open_mat
from bbjax.datasets.io.numbering import in_order
from bbjax.datasets.io.numpy_files import open_npy, open_npz
from bbjax.datasets.io.stored import Request, Stored, decoded, entries
from bbjax.errors import UserError, require

log = logging.getLogger(__name__)

_OPENERS: dict[str, Callable[[Path, Request], list[Stored]]] = {
    ".npy": open_npy,
    ".npz": open_npz,
    ".h5": open_hdf5,
    ".hdf5": open_hdf5,
    ".mat": open_mat,
    **dict.fromkeys((".gif", *images.SUFFIXES), images.open_animation),
    **dict.fromkeys(movies.SUFFIXES, movies.open_movie),
}
_NOT_VIDEOS = (
    ".txt",
    ".md",
    ".json",
    ".csv",
    ".xml",
    ".yaml",
    ".yml",
    ".ini",
    ".db",
    ".py",
    ".log",
)


def find_videos(
    path: Path, request: Request, skip: Callable[[Path], bool]
) -> Iterator[tuple[Path, Stored]]:
    """Each array, with its file or its frames' folder. `skip` tells a field from the rest."""
    if skip(path):
        return
    if not path.is_dir():
        opener = _OPENERS.get(path.suffix.lower())
        if opener is None:
            suffixes = ", ".join([*_OPENERS, ".nc", ".zarr"])
            raise UserError(f"cannot read {path}: use {suffixes} or a folder of frames")
        require(path.stat().st_size, f"{path} is empty")
        yield from ((path, stored) for stored in decoded(path, opener, request))
        return
    listed = [entry for entry in entries(path) if not skip(entry)]
    frames = dict.fromkeys(filter(_is_frame, listed))
    known = [e for e in listed if e not in frames and (e.is_dir() or e.suffix.lower() in _OPENERS)]
    videos = [found for entry in known for found in find_videos(entry, request, skip)]
    require(
        not videos or len(frames) < 2, f"{path} holds both frames and videos: move one kind away"
    )
    used = {*known, *(() if videos else frames)}
    if skipped := [e.name for e in listed if e not in used and e.suffix.lower() not in _NOT_VIDEOS]:
        log.warning("Leaving out %d files in %s, such as %s.", len(skipped), path, skipped[0])
    if frames and not videos:
        files = in_order(list(frames))
        files = [files[n] for n in request.preparation.chosen(len(files), request.last)]
        pictures = (decoded(file, images.open_frame, request) for file in files)
        yield path, images.stacked(files, pictures, max(map(images.channels_in, files)), request)
    yield from videos


def _is_frame(path: Path) -> bool:
    is_image = path.suffix.lower() in images.SUFFIXES and path.is_file()
    return is_image and decoded(path, images.frames_in) == 1
