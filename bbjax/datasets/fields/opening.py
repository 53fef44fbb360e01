"""From files of any labelled format, or from xarray objects, to `Field`s."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from bbjax.datasets.fields import hdf5, netcdf, radar
from bbjax.datasets.fields.assembling import assembled
from bbjax.datasets.fields.axes import standardised
from bbjax.datasets.fields.field import Field
from bbjax.datasets.fields.joining import recordings
from bbjax.datasets.io.stored import Request, decoded
from bbjax.errors import UserError, require
from bbjax.files import protect

log = logging.getLogger(__name__)

_OPENERS = {"netcdf": netcdf.open_netcdf, "zarr": netcdf.open_zarr, "grib": netcdf.open_grib}
_EXTRAS = {"zarr": "fields", "grib": "grib"}


def from_files(kinds: Mapping[Path, str], request: Request) -> list[Field]:
    """`kinds` has each file's format."""
    parts = []
    for kind in dict.fromkeys(kinds.values()):
        paths = [path for path in kinds if kinds[path] == kind]
        try:
            parts += [
                p
                for at, groups in _opened(kind, paths, request)
                for p in standardised(at, groups, request)
            ]
        except ImportError as error:
            extra = _EXTRAS.get(kind, "radar")
            raise UserError(
                f"{paths[0]} needs {error.name}: pip install 'bbjax[{extra}]'"
            ) from error
    return _fields(parts, request)


def from_xarray(objects: list[Any], request: Request) -> list[Field]:
    parts = []
    for number, given in enumerate(objects):
        if isinstance(given, xr.DataArray):
            given = given.to_dataset(name=given.name or "value")
        path = Path("data" if len(objects) == 1 else f"data[{number}]")
        parts += standardised(path, {"/": netcdf.masked(given)}, request)
    return _fields(parts, request)


def _opened(kind: str, paths: list[Path], request: Request) -> Iterator[tuple[Path, netcdf.Groups]]:
    if kind in _OPENERS:
        yield from ((path, decoded(path, _OPENERS[kind])) for path in paths)
    elif kind == "simulation":
        for path in paths:
            yield from ((path, {"/": one}) for one in decoded(path, hdf5.open_simulation, request))
    else:
        yield paths[0], {"/": radar.open_radar(kind, paths)}


def _fields(parts: list[xr.Dataset], request: Request) -> list[Field]:
    parts = parts if request.forecasts else _observations(parts)
    found = assembled(recordings(parts, request), request)
    return [Field(dataset, dataset.sizes["time"]) for dataset in found]


def _observations(parts: list[xr.Dataset]) -> list[xr.Dataset]:
    """A weather model's output may be all the data that there is, but a nowcast never is data."""
    kept = [part for part in parts if not part.attrs["is_nowcast"]]
    require(
        kept,
        f"{parts[0].attrs['file']} is a forecast, not an observation: give the observed files",
    )
    files = {part.attrs["file"] for part in kept if part.attrs["reference_time"] is None}
    kept = [part for part in kept if part.attrs["file"] in files] or kept
    if left := {part.attrs["file"] for part in parts} - {part.attrs["file"] for part in kept}:
        for file in left:
            protect(file, is_input=False)
        log.info(
            "Leaving out %d forecasts among the observations, such as %s.", len(left), min(left)
        )
    return kept
