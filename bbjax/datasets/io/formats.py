"""Finds the videos in a file or a folder, and opens each with its format's one library."""

import itertools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from bbjax.datasets.io import images, movies, netcdf
from bbjax.datasets.io.hdf5 import open_hdf5
from bbjax.datasets.io.matlab import open_mat
from bbjax.datasets.io.numbering import in_order
from bbjax.datasets.io.numpy_files import open_npy, open_npz
from bbjax.datasets.io.stored import Request, Stored
from bbjax.datasets.splits import split_in
from bbjax.errors import UserError, require

log = logging.getLogger(__name__)

T = TypeVar("T")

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


def find(path: Path, request: Request) -> Iterator[tuple[Path, Stored]]:
    """Each array, with its file or, if it is made of several, their folder."""
    pictures, fields = list(_pictures(path, request)), _fields(path)
    if pictures and fields:
        log.warning(
            "Leaving out %d fields beside other videos, such as %s.", len(fields), fields[0]
        )
    if pictures:
        yield from pictures
        return
    # Fields join up across folders, such as one for each day, but not across the named splits.
    named = itertools.groupby(fields, lambda f: split_in(f.relative_to(path).as_posix()))
    for split, group in named:
        files = list(group)
        found = netcdf.open_fields(files, request, _decoded)
        yield from ((files[0] if split else path, stored) for stored in found)


def _entries(folder: Path) -> list[Path]:
    import natsort

    visible = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX"))]
    return natsort.natsorted(sorted(visible), key=lambda entry: entry.stem.casefold())


def _fields(path: Path) -> list[Path]:
    if netcdf.is_field(path):
        return [path]
    return [file for entry in _entries(path) for file in _fields(entry)] if path.is_dir() else []


def _pictures(path: Path, request: Request) -> Iterator[tuple[Path, Stored]]:
    if netcdf.is_field(path):
        return
    if not path.is_dir():
        opener = _OPENERS.get(path.suffix.lower())
        if opener is None:
            suffixes = ", ".join([*_OPENERS, *netcdf.SUFFIXES])
            raise UserError(f"cannot read {path}: use {suffixes} or a folder of frames")
        require(path.stat().st_size, f"{path} is empty")
        yield from ((path, stored) for stored in _decoded(path, opener, request))
        return
    entries = [entry for entry in _entries(path) if not netcdf.is_field(entry)]
    frames = dict.fromkeys(filter(_is_frame, entries))
    known = [e for e in entries if e not in frames and (e.is_dir() or e.suffix.lower() in _OPENERS)]
    videos = [found for entry in known for found in _pictures(entry, request)]
    require(
        not videos or len(frames) < 2, f"{path} holds both frames and videos: move one kind away"
    )
    used = {*known, *(() if videos else frames)}
    if skipped := [
        e.name for e in entries if e not in used and e.suffix.lower() not in _NOT_VIDEOS
    ]:
        log.warning("Leaving out %d files in %s, such as %s.", len(skipped), path, skipped[0])
    if frames and not videos:
        files = in_order(list(frames))
        files = [files[n] for n in request.preparation.chosen(len(files), request.last)]
        pictures = (_decoded(file, images.open_frame, request) for file in files)
        yield path, images.stacked(files, pictures, max(map(images.channels_in, files)), request)
    yield from videos


def _is_frame(path: Path) -> bool:
    is_image = path.suffix.lower() in images.SUFFIXES and path.is_file()
    return is_image and _decoded(path, images.frames_in) == 1


def _decoded(path: Path, decode: Callable[..., T], *arguments: object) -> T:
    try:
        return decode(path, *arguments)
    except (UserError, MemoryError, ImportError, PermissionError):
        raise
    except Exception as error:  # Each library has its own exceptions for a damaged file.
        reason = (str(error).strip() or type(error).__name__).splitlines()[-1]
        raise UserError(
            f"cannot read {path}: it is damaged, pickled or not a {path.suffix} file ({reason})"
        ) from error
