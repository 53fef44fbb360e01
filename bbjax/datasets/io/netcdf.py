"""NetCDF and Zarr, through xarray: one file, or a folder's files in the order of their times."""

import contextlib
import dataclasses
import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bbjax.datasets.io.grids import Grid, grid_of
from bbjax.datasets.io.numbering import in_order
from bbjax.datasets.io.stored import Request, Stored
from bbjax.errors import UserError, require

log = logging.getLogger(__name__)

SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf", ".zarr")
_BLOCK_VALUES = 2**24
_UNEVEN = 1.4  # Months differ by a tenth, and a missed frame doubles a step.


class _Frame(NamedTuple):
    path: Path
    place: int
    time: Any
    grid: Grid


def is_field(path: Path) -> bool:
    marks = ("zarr.json", ".zgroup")
    return path.suffix.lower() in SUFFIXES or (
        path.is_dir() and any((path / mark).exists() for mark in marks)
    )


def xarray() -> Any:
    try:
        import xarray
    except ImportError:
        raise UserError("NetCDF and Zarr need an extra: pip install 'bbjax[fields]'") from None
    return xarray


def open_fields(
    paths: Sequence[Path], request: Request, guarded: Callable[..., Any]
) -> list[Stored]:
    """A video for each unbroken run of times. `guarded(path, f, ...)` explains a damaged file."""
    require(not request.preparation.grey, f"{request.flag}grey is for pictures, not for variables")
    grids: dict[Path, Grid] = {}
    frames: dict[Path, list[_Frame]] = {}
    for path in paths:
        grids[path], frames[path], members = guarded(path, _contents, request)
        _require_one_grid(path, grids[path], paths[0], grids[paths[0]])
    grid, stored = grids[paths[0]], []
    for series in _series(frames):
        step, runs = _runs(series)
        for run in runs[-1:] if request.last else runs:
            run = [run[n] for n in request.preparation.chosen(len(run), request.last)]
            times = None if run[0].time is None else np.array([frame.time for frame in run])
            own = dataclasses.replace(grid, times=times, step=step)
            for member in range(members):
                _reserve(run[0].path, grid, len(run), request)
                decoded = _decoded(run, member, guarded)
                array = request.spool.keep(map(request.preparation.apply, decoded))
                stored.append(Stored(array, "THWC", ",".join(grid.variables), True, own))
    return stored


@contextlib.contextmanager
def _dataset(path: Path) -> Iterator[Any]:
    options = {"engine": "zarr", "consolidated": False} if path.is_dir() else {"engine": "netcdf4"}
    # Rain that is summed over "hours" must not be taken for a length of time.
    with xarray().open_dataset(
        path.absolute(), cache=False, decode_timedelta=False, **options
    ) as dataset:
        yield dataset.squeeze()


def _contents(path: Path, request: Request) -> tuple[Grid, list[_Frame], int]:
    with _dataset(path) as dataset:
        grid = grid_of(path, dataset, request)
        count, members = (dataset.sizes.get(grid.axes.get(axis), 1) for axis in "TN")
        request.require_size(path, *(dataset.sizes[grid.axes[axis]] for axis in "YX"))
    times = [None] * count if grid.times is None else grid.times
    return grid, [_Frame(path, place, time, grid) for place, time in enumerate(times)], members


def _require_one_grid(path: Path, grid: Grid, first_path: Path, first: Grid) -> None:
    sizes = [[g.template.sizes[g.axes[axis]] for axis in "YX"] for g in (grid, first)]
    require(
        (grid.labels, sizes[0]) == (first.labels, sizes[1]) and grid.matches(first),
        f"{path} does not have the variables, the units and the grid of {first_path.name}",
    )


def _series(by_file: dict[Path, list[_Frame]]) -> list[list[_Frame]]:
    """All frames in order; or each clip's, if their times do not make one recording.

    A clip is a file or, where each file has one frame, a folder.
    """
    frames = list(itertools.chain(*by_file.values()))
    clips = list(by_file.values())
    if len(frames) == len(clips):
        clips = [list(own) for _, own in itertools.groupby(frames, lambda frame: frame.path.parent)]
    if any(frame.time is None for frame in frames):
        return [
            [f for p in in_order([*dict.fromkeys(f.path for f in c)]) for f in by_file[p]]
            for c in clips
        ]
    clips = [sorted(clip, key=lambda frame: frame.time) for clip in clips]
    whole, *later = sorted(clips, key=lambda clip: clip[0].time)
    for clip in later:
        if clip[0].time < whole[-1].time:
            return clips
        whole = whole + clip[int(clip[0].time == whole[-1].time) :]  # A restart repeats a frame.
    return [whole]


def _runs(frames: list[_Frame]) -> tuple[Any, list[list[_Frame]]]:
    """The usual step, and the stretches that keep to it."""
    if frames[0].time is None or len(frames) < 2:
        return None, [frames]
    for one, other in itertools.pairwise(frames):
        where = " and ".join(dict.fromkeys([str(one.path), str(other.path)]))
        require(
            one.time < other.time, f"the time {one.time} is there twice, or is none, in {where}"
        )
    steps = np.diff([frame.time for frame in frames])
    step = np.sort(steps)[(len(steps) - 1) // 2]
    gaps = np.flatnonzero(np.abs(np.log((steps / step).astype(float))) > np.log(_UNEVEN)) + 1
    if len(gaps):
        first = frames[gaps[0] - 1].time
        log.warning("%d gaps in time each end a video; the first is after %s.", len(gaps), first)
    return step, [frames[a:b] for a, b in itertools.pairwise([0, *gaps, len(frames)])]


def _frame_values(grid: Grid, resize: tuple[int, ...] = ()) -> int:
    size = resize or [grid.template.sizes[grid.axes[axis]] for axis in "YX"]
    return math.prod(size) * len(grid.labels)


def _reserve(path: Path, grid: Grid, frames: int, request: Request) -> None:
    request.reserve(path, 4 * frames * _frame_values(grid, request.preparation.resize))


def _decoded(run: list[_Frame], member: int, guarded: Callable[..., Any]) -> Iterator[np.ndarray]:
    def read(path: Path, grid: Grid, places: list[int]) -> np.ndarray:
        where = {grid.axes[a]: at for a, at in (("T", places), ("N", member)) if a in grid.axes}
        with _dataset(path) as dataset:
            values = grid.values(dataset[list(grid.variables)].isel(where))
        return values.reshape(len(places), *values.shape[-3:])

    block = max(1, _BLOCK_VALUES // _frame_values(run[0].grid))
    for path, group in itertools.groupby(run, lambda frame: frame.path):
        own = list(group)
        for at in range(0, len(own), block):
            yield from guarded(path, read, own[0].grid, [f.place for f in own[at : at + block]])
