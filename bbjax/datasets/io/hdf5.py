"""HDF5."""

from pathlib import Path
from typing import Any

from bbjax.datasets.io.stored import OnDisk, Request, Stored


def datasets_in(file: Any) -> dict[str, Any]:
    import h5py

    names = list[str]()
    file.visit(names.append)
    return {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}


def open_hdf5(path: Path, request: Request) -> list[Stored]:
    import h5py

    absolute = path.absolute()
    with h5py.File(absolute, "r") as file:
        key = request.choose(path, {name: d.shape or () for name, d in datasets_in(file).items()})
    return [Stored(OnDisk(lambda: h5py.File(absolute, "r")[key]), key=key)]
