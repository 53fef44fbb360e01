"""xarray variables whose values are read only when they are asked for."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from bbjax.datasets.io.stored import decoded

Where = tuple[int | slice, ...]


class _Array(xr.backends.BackendArray):
    def __init__(self, read: Callable[[Where], Any], shape: Sequence[int], dtype: Any) -> None:
        self._read, self.shape, self.dtype = read, tuple(shape), np.dtype(dtype)

    def __getitem__(self, key: Any) -> Any:
        def read(where: Where) -> np.ndarray:
            return np.asarray(self._read(where), self.dtype)

        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, read
        )


def variable(
    sizes: Mapping[Hashable, int],
    read: Callable[[Where], Any],
    attrs: Mapping[Any, Any] | None = None,
    dtype: Any = np.float32,
) -> xr.Variable:
    """`read` takes an index or a slice for each dimension."""
    array = indexing.LazilyIndexedArray(_Array(read, list(sizes.values()), dtype))
    return xr.Variable(tuple(sizes), array, attrs)


def by_frames(
    path: Path,
    sizes: Mapping[Hashable, int],
    read: Callable[[range], np.ndarray],
    attrs: Mapping[Any, Any],
) -> xr.Variable:
    """`read` gives whole frames, for some places along the first dimension."""
    places = range(next(iter(sizes.values())))

    def sliced(where: Where) -> np.ndarray:
        first = where[0]
        chosen = places[first] if isinstance(first, slice) else places[first : first + 1]
        frames = decoded(path, lambda _: read(chosen))
        return frames[slice(None) if isinstance(first, slice) else 0, *where[1:]]

    return variable(sizes, sliced, attrs)


def stretches(numbers: Sequence[int]) -> list[slice]:
    """The runs of consecutive numbers, each of which can be read in one call."""
    ends = [0, *(np.flatnonzero(np.diff(numbers) != 1) + 1), len(numbers)]
    return [slice(numbers[a], numbers[b - 1] + 1) for a, b in itertools.pairwise(ends)]
