"""Writes a forecast as NetCDF, with the coordinates and the units of what it was made from."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bbjax.config.keys import MAX_DECODED_BYTES
from bbjax.datasets.io.grids import Grid
from bbjax.datasets.io.netcdf import xarray
from bbjax.datasets.io.writer import Piece
from bbjax.datasets.trajectories import Trajectories
from bbjax.errors import require
from bbjax.files import replacing

_KEPT = ("units", "long_name", "standard_name", "grid_mapping")


def write_forecast(
    path: Path,
    shape: tuple[int, ...],
    pieces: Iterable[Piece],
    contexts: Trajectories,
    every: int,
    source: str,
) -> None:
    """`shape` is `[members, videos, T, H, W, C]`. The first two are left out if they are 1."""
    require(
        4 * math.prod(shape) <= MAX_DECODED_BYTES,
        f"a .nc holds at most {MAX_DECODED_BYTES >> 30} GiB; write .npy",
    )
    grids = [(contexts.scale and video.grid) or _plain(contexts) for video in contexts.items]
    with replacing(path) as temporary:
        values = np.empty((shape[0] * shape[1], *shape[2:]), np.float32)
        for video, frame, frames in pieces:
            values[video : video + len(frames), frame : frame + frames.shape[1]] = frames
        dataset = _dataset(values.reshape(shape), grids[0])
        dataset = dataset.assign_coords(_times(grids, shape[2], every))
        dataset = dataset.squeeze([dim for dim in ("member", "video") if dataset.sizes[dim] == 1])
        dataset.attrs = {"Conventions": "CF-1.8", "source": source}
        packed = {name: {"zlib": True, "complevel": 1} for name in grids[0].variables}
        dataset.drop_encoding().to_netcdf(temporary, engine="netcdf4", encoding=packed)


def _plain(videos: Trajectories) -> Grid:
    """For a forecast from an array or a movie, which have no coordinates."""
    labels = videos.scale.labels if videos.scale else [(name, "1") for name, _ in videos.labels]
    empty = np.broadcast_to(np.float32(0), videos.frame_shape[:2])
    variables = {n: (("y", "x"), empty, {"units": unit} if unit else {}) for n, unit in labels}
    return Grid(xarray().Dataset(variables), tuple(variables), {"Y": "y", "X": "x"})


def _dataset(values: np.ndarray, grid: Grid) -> Any:
    axes, template, first = (grid.axes["Y"], grid.axes["X"]), grid.template, 0
    dated = [name for name, v in template.coords.items() if v.dtype.kind in "MmO" and not v.dims]
    dataset = template.drop_vars([*grid.variables, *dated, "time"], errors="ignore")
    for dim, size in zip(axes, values.shape[3:5], strict=True):
        dataset = _on_new_pixels(dataset, dim, size)
    for name in grid.variables:
        levels, attrs = grid.levels(name), template[name].attrs
        sizes = [template.sizes[dim] for dim in levels]
        part = values[..., first : (first := first + math.prod(sizes))]
        kept = {key: attrs[key] for key in _KEPT if key in attrs}
        dims = ("member", "video", "time", *axes, *levels)
        dataset[name] = dims, part.reshape(*part.shape[:-1], *sizes), kept
    return dataset.transpose(..., *axes)


def _on_new_pixels(dataset: Any, dim: str, size: int) -> Any:
    """Moves the coordinates along one axis to the centres of the pixels that a resize has made."""
    old = dataset.sizes.get(dim, size)
    if old == size:
        return dataset
    centres = (np.arange(size) + 0.5) * old / size - 0.5
    low = np.floor(centres).astype(int).clip(0, old - 2)
    weight, moved = xarray().Variable(dim, centres - low), {}
    for name, coordinate in dataset.coords.items():
        if dim in coordinate.dims:
            before, after = (coordinate.variable.to_base_variable()[{dim: low + n}] for n in (0, 1))
            moved[name] = before.copy(data=(before + (after - before) * weight).data)
    return dataset.drop_vars(moved).assign_coords(moved)


def _times(grids: Sequence[Grid], horizon: int, every: int) -> dict[str, Any]:
    """Videos that end at different times share only the count of frames."""
    counted = {"time": ("time", np.arange(horizon) + 1, {"long_name": "frames ahead"})}
    if any(grid.step is None for grid in grids):
        return counted
    valid = np.array([_valid_times(grid, horizon, every) for grid in grids])
    issued, names = (
        np.array([grid.times[-1] for grid in grids]),
        ("time", "forecast_reference_time"),
    )
    attrs = [{"standard_name": name} for name in names]
    if (valid == valid[0]).all():
        return {names[0]: ("time", valid[0], attrs[0]), names[1]: ((), issued[0], attrs[1])}
    return counted | {
        "valid_time": (("video", "time"), valid, attrs[0]),
        names[1]: ("video", issued, attrs[1]),
    }


def _valid_times(grid: Grid, horizon: int, every: int) -> np.ndarray:
    last = grid.times[-1]
    if 28 <= (grid.step_hours or 0) / 24 <= 31:
        return _by_month(last, horizon * every)[every - 1 :: every]
    return np.array([last + step * every * grid.step for step in range(1, horizon + 1)])


def _by_month(last: Any, count: int) -> np.ndarray:
    """The next months' stamps: at their middle or their end if this one is, else on its day."""
    options = {"calendar": last.calendar, "use_cftime": True} if hasattr(last, "calendar") else {}
    edges = np.asarray(xarray().date_range(f"{str(last)[:7]}-01", None, count + 2, "MS", **options))
    starts, lengths, offset = edges[1:-1], np.diff(edges), last - edges[0]
    if offset == lengths[0] / 2:
        return np.asarray(starts + lengths[1:] / 2)
    return np.asarray(starts + offset + (offset > 0.85 * lengths[0]) * (lengths[1:] - lengths[0]))
