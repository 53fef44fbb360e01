"""Gives each core of a CPU its own batch: XLA gains little by sharing a small product."""

import collections
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

from bbjax.machine import cores

Item = TypeVar("Item")


def side_by_side(runs: Iterator[Iterator[Item]], most: int) -> Iterator[Item]:
    """Chains runs that are not empty, while threads make the first items of the next few."""
    width = min(most, cores()) if jax.default_backend() == "cpu" else 1
    if width <= 1:
        yield from itertools.chain.from_iterable(runs)
        return
    with ThreadPoolExecutor(width) as pool:
        starting = ((pool.submit(run.__next__), run) for run in runs)
        started = collections.deque(itertools.islice(starting, width))
        while started:
            first, rest = started.popleft()
            item = first.result()
            started.extend(itertools.islice(starting, 1))
            yield item
            yield from rest
