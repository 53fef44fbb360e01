"""Which of a file's variables to read."""

from collections.abc import Mapping
from pathlib import Path

import xarray as xr

from bbjax.datasets.io.stored import MIN_FRAME_SIDE, Request
from bbjax.errors import require

_OF_OTHERS = ("bounds", "ancillary_variables", "grid_mapping", "cell_measures", "climatology")
_MAPS = ("lat", "lon", "latitude", "longitude", "nav_lat", "nav_lon")


def chosen(
    path: Path, groups: Mapping[str, xr.Dataset], request: Request
) -> tuple[xr.Dataset, list[str], list[str]]:
    """A dataset with all that is needed, the names of the fields to predict, and of the inputs."""
    every = {
        f"{group}/{name}".strip("/"): (group, str(name))
        for group, dataset in groups.items()
        for name in dataset.variables
    }
    found = {(group, name) for group, dataset in groups.items() for name in _fields_in(dataset)}
    fields = {key: at for key, at in every.items() if at in found}
    arrays = {key: groups[group].variables[name] for key, (group, name) in fields.items()}
    listing = ", ".join(f"{key} {array.dims}" for key, array in list(arrays.items())[:12])
    require(fields, f"{path} holds no field of at least {MIN_FRAME_SIDE} x {MIN_FRAME_SIDE}")

    def find(name: str, among: Mapping[str, tuple[str, str]]) -> list[str]:
        """By its path in the file, or else by its own name."""
        leaf = name.rpartition("/")[2]
        return [name] if name in among else [key for key, at in among.items() if at[1] == leaf]

    def the_one(name: str, among: Mapping[str, tuple[str, str]], kind: str, has: str) -> str:
        found = find(name, among)
        require(found, f"{path} has no {kind} {name!r}; it has {has}")
        require(len(found) == 1, f"{path} has {' and '.join(found)}: give the whole path of one")
        return found[0]

    inputs = [the_one(name, every, "input", ", ".join(list(every)[:20])) for name in request.given]
    fields = {key: at for key, at in fields.items() if key not in inputs}
    require(fields, f"{request.flag}inputs leaves no field of {path} to predict")
    known = request.variables if all(find(name, fields) for name in request.variables) else ()
    names = [the_one(name, fields, "field", listing) for name in request.names or known]
    arrays = {key: arrays[key] for key in fields}
    # A mask or a map of heights has no time, and so fewer dimensions.
    most = min(3, max(array.ndim for array in arrays.values()))
    if not names and any(group.attrs.get("all_fields") for group in groups.values()):
        names = [key for key, array in arrays.items() if "time" in array.dims]
        require(names, f"{path} holds no field that changes with time, only {listing}")
    elif not names:
        names = [key for key, array in arrays.items() if array.ndim >= most]
        example = f"{request.flag}key={','.join(names[:2])}"
        require(len(names) == 1, f"{path} holds {listing}: choose some, as in {example}")
    home, wanted = every[names[0]][0], [every[key] for key in (*names, *inputs)]
    others = {name: groups[group].variables[name] for group, name in wanted if group != home}
    dataset, leaves = _with_inherited(groups, home), [name for _, name in wanted]
    require(len({*leaves}) == len(leaves), f"{request.flag}key names a variable twice")
    return dataset.assign(others) if others else dataset, leaves[: len(names)], leaves[len(names) :]


def _fields_in(dataset: xr.Dataset) -> list[str]:
    serving = {
        name
        for variable in dataset.variables.values()
        for key in _OF_OTHERS
        for name in str(variable.attrs.get(key, "")).split()
    }
    told = {*dataset.attrs.get("plane", ())}
    return [
        str(name)
        for name, variable in dataset.variables.items()
        if name in dataset.data_vars and name not in serving and str(name).lower() not in _MAPS
        if variable.dtype.kind in "biuf"
        if (
            told & {*variable.dims}
            if told
            else sum(n >= MIN_FRAME_SIDE for n in variable.shape) > 1
        )
    ]


def _with_inherited(groups: Mapping[str, xr.Dataset], group: str) -> xr.Dataset:
    """A group may leave its coordinates and its time to the groups above it."""
    dataset = groups[group]
    for parent in Path(group).parents:
        if (above := groups.get(parent.as_posix())) is not None:
            fitting = {
                name: variable
                for name, variable in above.variables.items()
                if name not in dataset.variables and variable.sizes.items() <= dataset.sizes.items()
            }
            dataset = dataset.assign(fitting).assign_attrs(above.attrs | dataset.attrs)
    maps = [name for name in dataset.data_vars if str(name).lower() in _MAPS]
    return dataset.set_coords(maps)
