"""Finds the videos in a file or a folder, and opens each with its format's one library."""

import itertools
import logging
from collections.abc import Iterator
from pathlib import Path

from bbjax.datasets.io import netcdf
from bbjax.datasets.io.pictures import find_videos
from bbjax.datasets.io.stored import Request, Stored, decoded, entries
from bbjax.datasets.splits import split_in

log = logging.getLogger(__name__)


def find(path: Path, request: Request) -> Iterator[tuple[Path, Stored]]:
    """Each array, with its file or, if it is made of several, their folder."""
    pictures, fields = list(find_videos(path, request, netcdf.is_field)), _fields(path)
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
        found = netcdf.open_fields(files, request, decoded)
        yield from ((files[0] if split else path, stored) for stored in found)


def _fields(path: Path) -> list[Path]:
    if netcdf.is_field(path):
        return [path]
    return [file for entry in entries(path) for file in _fields(entry)] if path.is_dir() else []
